package server

import (
	"cmp"
	"errors"
	"strconv"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas"
)

// GetTree sends each distinct directory once, in a fixed order, so a page token is the count sent so far.
func (s *blobService) GetTree(req *repb.GetTreeRequest, stream repb.ContentAddressableStorage_GetTreeServer) error {
	ctx := stream.Context()
	caller, err := authorize(ctx, cas.RightRead, req.DigestFunction)
	if err != nil {
		return err
	}
	root, err := cas.FromProto(req.RootDigest)
	if err != nil {
		return plainStatus(err).Err()
	}
	skip, err := strconv.Atoi(cmp.Or(req.PageToken, "0"))
	if err != nil || skip < 0 || req.PageSize < 0 {
		return status.Errorf(codes.InvalidArgument, "page token %.40q with size %d: give a token from an earlier reply and a size of 0 or more", req.PageToken, req.PageSize)
	}
	page, pageBytes, seen := &repb.GetTreeResponse{}, int64(0), 0
	err = cas.EachDirectory(ctx, s.storage.Blobs(caller.Org), []cas.Digest{root}, func(d cas.Digest, dir *repb.Directory) error {
		if seen++; seen <= skip {
			return nil
		}
		if n := len(page.Directories); n > 0 && (n == int(req.PageSize) || pageBytes+d.Size > maxBatchBytes) {
			page.NextPageToken = strconv.Itoa(seen - 1)
			if err := stream.Send(page); err != nil {
				return err
			}
			page, pageBytes = &repb.GetTreeResponse{}, 0
		}
		page.Directories, pageBytes = append(page.Directories, dir), pageBytes+d.Size
		return nil
	})
	if err != nil && (seen == 0 || !errors.Is(err, cas.ErrNotFound)) {
		return plainStatus(err).Err()
	}
	return stream.Send(page)
}
