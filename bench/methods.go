package main

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	bspb "google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc"

	"github.com/ciresk/ciresk/cas"
	reapi "github.com/ciresk/ciresk/cas/client"
	"github.com/ciresk/ciresk/cas/merkle"
)

// grpcMethods calls each method on n blobs, a tree of n files, or a blob of n times 16 KiB.
func (s *stage) grpcMethods(n int) error {
	token, err := s.token()
	if err != nil {
		return err
	}
	c, err := reapi.Dial(reapi.Config{Address: s.GRPC, Token: token})
	if err != nil {
		return err
	}
	s.cleanUps = append(s.cleanUps, func() { c.Close() })
	s.add("GetCapabilities", nil, func() error {
		return failed(repb.NewCapabilitiesClient(c.Conn()).GetCapabilities(s.ctx, &repb.GetCapabilitiesRequest{}))
	})
	s.smallBlobMethods(c, n)
	s.largeBlobMethods(c, n)
	s.executionMethods(c, n)
	return nil
}

func failed[T any](_ T, err error) error { return err }

// last reads a stream to its end.
func last[T any](stream grpc.ServerStreamingClient[T], err error) (message *T, _ error) {
	for err == nil {
		var next *T
		if next, err = stream.Recv(); err == nil {
			message = next
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return message, err
}

func freshBlobs(n int) []cas.Blob {
	blobs := make([]cas.Blob, n)
	for i := range blobs {
		blobs[i] = cas.NewBlob([]byte(rand.Text()))
	}
	return blobs
}

func (s *stage) smallBlobMethods(c *reapi.Client, n int) {
	var blobs []cas.Blob
	var digests []cas.Digest
	var result *repb.ActionResult
	s.add("BatchUpdateBlobs", func() error {
		blobs, digests, result = freshBlobs(n), nil, &repb.ActionResult{}
		for _, b := range blobs {
			digests = append(digests, b.Digest)
			result.OutputFiles = append(result.OutputFiles, &repb.OutputFile{Path: string(b.Data), Digest: b.Digest.Proto()})
		}
		return nil
	}, func() error { return c.Blobs().Put(s.ctx, blobs...) })
	s.add("FindMissingBlobs", nil, func() error { return failed(c.Blobs().Missing(s.ctx, digests)) })
	s.add("BatchReadBlobs", nil, func() error { return c.Blobs().Read(s.ctx, digests, func(cas.Blob) error { return nil }) })
	s.add("UpdateActionResult", nil, func() error { return c.Results().Put(s.ctx, digests[0], result) })
	s.add("GetActionResult", nil, func() error { return failed(c.Results().Get(s.ctx, digests[0])) })
}

func (s *stage) largeBlobMethods(c *reapi.Client, n int) {
	data := make([]byte, n<<14)
	var d cas.Digest
	renew := func() error {
		_, err := rand.Read(data)
		d = cas.Sum(data)
		return err
	}
	write := func() error { return c.Blobs().Write(s.ctx, d, bytes.NewReader(data)) }
	s.add("Write", renew, write)
	s.add("Read", nil, func() error {
		r, err := c.Blobs().Open(s.ctx, d, 0)
		if err != nil {
			return err
		}
		return errors.Join(failed(io.Copy(io.Discard, r)), r.Close())
	})
	s.add("QueryWriteStatus", nil, func() error {
		return failed(bspb.NewByteStreamClient(c.Conn()).QueryWriteStatus(s.ctx, &bspb.QueryWriteStatusRequest{ResourceName: "uploads/u/blobs/" + d.String()}))
	})
	service := repb.NewContentAddressableStorageClient(c.Conn())
	var split *repb.SplitBlobResponse
	s.add("SplitBlob", func() error { return errors.Join(renew(), write()) }, func() (err error) {
		split, err = service.SplitBlob(s.ctx, &repb.SplitBlobRequest{BlobDigest: d.Proto()})
		return err
	})
	var splice *repb.SpliceBlobRequest
	s.add("SpliceBlob", func() error {
		end := freshBlobs(1)[0]
		splice = &repb.SpliceBlobRequest{
			BlobDigest: cas.Sum(slices.Concat(data, end.Data)).Proto(), ChunkDigests: append(slices.Clip(split.GetChunkDigests()), end.Digest.Proto()),
		}
		return c.Blobs().Put(s.ctx, end)
	}, func() error { return failed(service.SpliceBlob(s.ctx, splice)) })
}

func (s *stage) executionMethods(c *reapi.Client, n int) {
	var root cas.Digest
	newTree := func() error {
		blobs := freshBlobs(n)
		var folders []merkle.Entry
		for files := range slices.Chunk(blobs, 20) {
			var entries []merkle.Entry
			for i, b := range files {
				entries = append(entries, merkle.Entry{Name: fmt.Sprint(i), Kind: merkle.File, Digest: b.Digest})
			}
			blobs = append(blobs, merkle.Encode(entries))
			folders = append(folders, merkle.Entry{Name: fmt.Sprint(len(folders)), Kind: merkle.Dir, Digest: blobs[len(blobs)-1].Digest})
		}
		top := merkle.Encode(folders)
		root = top.Digest
		return c.Blobs().Put(s.ctx, append(blobs, top)...)
	}
	var request *repb.ExecuteRequest
	newAction := func(script string, outputs ...string) func() error {
		return func() error {
			command, err := cas.Marshal(&repb.Command{Arguments: []string{"sh", "-c", script}, OutputPaths: outputs})
			action, actionErr := cas.Marshal(&repb.Action{CommandDigest: command.Digest.Proto(), InputRootDigest: root.Proto(), Salt: []byte(rand.Text())})
			request = &repb.ExecuteRequest{ActionDigest: action.Digest.Proto()}
			return errors.Join(err, actionErr, c.Blobs().Put(s.ctx, command, action))
		}
	}
	service, operations := repb.NewExecutionClient(c.Conn()), longrunningpb.NewOperationsClient(c.Conn())
	var operation *longrunningpb.Operation
	execute := func() (err error) {
		var response repb.ExecuteResponse
		if operation, err = last(service.Execute(s.ctx, request)); err == nil {
			err = operation.GetResponse().UnmarshalTo(&response)
		}
		if err == nil && (response.GetStatus().GetCode() != 0 || response.GetResult().GetExitCode() != 0) {
			err = fmt.Errorf("the action failed: %v", &response)
		}
		return err
	}
	s.add("GetTree", newTree, func() error {
		return failed(last(repb.NewContentAddressableStorageClient(c.Conn()).GetTree(s.ctx, &repb.GetTreeRequest{RootDigest: root.Proto()})))
	})
	s.add("Execute, new inputs", func() error { return errors.Join(newTree(), newAction("true")()) }, execute)
	s.add("Execute, the same inputs", newAction("true"), execute)
	s.add("Execute, outputs", newAction(fmt.Sprintf(`mkdir out; seq -f "$(date +%%N) %%.0f" %d | split -l 1 -a 5 - out/`, n), "out"), execute)
	s.add("WaitExecution", nil, func() error {
		return failed(last(service.WaitExecution(s.ctx, &repb.WaitExecutionRequest{Name: operation.GetName()})))
	})
	s.add("GetOperation", nil, func() error {
		return failed(operations.GetOperation(s.ctx, &longrunningpb.GetOperationRequest{Name: operation.GetName()}))
	})
	s.add("CancelOperation", nil, func() error {
		return failed(operations.CancelOperation(s.ctx, &longrunningpb.CancelOperationRequest{Name: operation.GetName()}))
	})
	s.add("Execute, a hit on those outputs", nil, execute)
}
