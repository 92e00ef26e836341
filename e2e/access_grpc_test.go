package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	_ "google.golang.org/grpc/health/grpc_health_v1" // Each service that the cell lists must be known here.
	_ "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	"github.com/ciresk/ciresk/cas"
	_ "github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/frontend/api"
)

func bearing(ctx context.Context, token string) context.Context {
	if token == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
}

func servedMethods(t *testing.T, conn *grpc.ClientConn, token string) (methods []protoreflect.MethodDescriptor) {
	var listed reflectionpb.ServerReflectionResponse
	list := &reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}
	if err := firstReply(t, conn, reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName, token, list, &listed); err != nil {
		t.Fatal(err)
	}
	for _, service := range listed.GetListServicesResponse().GetService() {
		found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service.GetName()))
		if err != nil {
			t.Fatalf("service %s: %v", service.GetName(), err)
		}
		all := found.(protoreflect.ServiceDescriptor).Methods()
		for i := range all.Len() {
			methods = append(methods, all.Get(i))
		}
	}
	return methods
}

// firstReply calls a method of any kind with one message.
func firstReply(t *testing.T, conn *grpc.ClientConn, method, token string, req, reply proto.Message) error {
	ctx, cancel := context.WithTimeout(bearing(t.Context(), token), patience)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return err
	}
	if err := errors.Join(stream.SendMsg(req), stream.CloseSend()); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return stream.RecvMsg(reply)
}

type guardedMethod struct {
	scope api.Scope
	// req names the belongings. Uploads claim the blob with other bytes.
	req proto.Message
}

func guardedMethods(b belongings) map[string]guardedMethod {
	blob, action, guess := b.blob.Proto(), b.action.Proto(), make([]byte, b.blob.Size)
	upload := "uploads/1/blobs/" + b.blob.String()
	return map[string]guardedMethod{
		"FindMissingBlobs":   {api.ScopeCacheRead, &repb.FindMissingBlobsRequest{BlobDigests: []*repb.Digest{blob}}},
		"BatchReadBlobs":     {api.ScopeCacheRead, &repb.BatchReadBlobsRequest{Digests: []*repb.Digest{blob}}},
		"BatchUpdateBlobs":   {api.ScopeCacheUpload, &repb.BatchUpdateBlobsRequest{Requests: []*repb.BatchUpdateBlobsRequest_Request{{Digest: blob, Data: guess}}}},
		"GetTree":            {api.ScopeCacheRead, &repb.GetTreeRequest{RootDigest: b.tree.Proto()}},
		"SplitBlob":          {api.ScopeCacheRead, &repb.SplitBlobRequest{BlobDigest: blob}},
		"SpliceBlob":         {api.ScopeCacheUpload, &repb.SpliceBlobRequest{BlobDigest: blob, ChunkDigests: []*repb.Digest{blob}}},
		"Read":               {api.ScopeCacheRead, &bytestream.ReadRequest{ResourceName: "blobs/" + b.blob.String()}},
		"Write":              {api.ScopeCacheUpload, &bytestream.WriteRequest{ResourceName: upload, Data: guess, FinishWrite: true}},
		"QueryWriteStatus":   {api.ScopeCacheUpload, &bytestream.QueryWriteStatusRequest{ResourceName: upload}},
		"GetActionResult":    {api.ScopeCacheRead, &repb.GetActionResultRequest{ActionDigest: action}},
		"UpdateActionResult": {api.ScopeCacheResults, &repb.UpdateActionResultRequest{ActionDigest: action, ActionResult: &repb.ActionResult{StdoutDigest: blob}}},
		"Execute":            {api.ScopeExecute, &repb.ExecuteRequest{ActionDigest: action}},
		"WaitExecution":      {api.ScopeExecute, &repb.WaitExecutionRequest{Name: b.operation}},
		"GetOperation":       {api.ScopeExecute, &longrunningpb.GetOperationRequest{Name: b.operation}},
		"CancelOperation":    {api.ScopeExecute, &longrunningpb.CancelOperationRequest{Name: b.operation}},
		"Work":               {scope: api.ScopeWorker},
	}
}

// executeOnce leaves an action, its inputs, its result and its operation in the admin's organization.
func executeOnce(w *world, c *servedCell, conn *grpc.ClientConn) belongings {
	ctx, upload := bearing(w.t.Context(), c.token), &repb.BatchUpdateBlobsRequest{}
	add := func(b cas.Blob, err error) cas.Digest {
		w.must(err)
		upload.Requests = append(upload.Requests, &repb.BatchUpdateBlobsRequest_Request{Digest: b.Digest.Proto(), Data: b.Data})
		return b.Digest
	}
	held := belongings{blob: add(cas.NewBlob([]byte("private")), nil)}
	held.tree = add(cas.Marshal(&repb.Directory{Files: []*repb.FileNode{{Name: "f", Digest: held.blob.Proto()}}}))
	command := add(cas.Marshal(&repb.Command{Arguments: []string{"cat", "f"}}))
	held.action = add(cas.Marshal(&repb.Action{CommandDigest: command.Proto(), InputRootDigest: held.tree.Proto()}))
	_, err := repb.NewContentAddressableStorageClient(conn).BatchUpdateBlobs(ctx, upload)
	w.must(err)
	stream, err := repb.NewExecutionClient(conn).Execute(ctx, &repb.ExecuteRequest{ActionDigest: held.action.Proto()})
	w.must(err)
	for {
		op, err := stream.Recv()
		if w.must(err); op.GetDone() {
			held.operation = op.GetName()
			return held
		}
	}
}

func TestEveryGRPCMethodChecksKeyScopeAndOrganization(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	c := w.serve("")
	conn, err := grpc.NewClient(c.grpc, grpc.WithTransportCredentials(insecure.NewCredentials()))
	w.must(err)
	defer conn.Close()
	held := executeOnce(w, c, conn)
	revoked, outsider := c.revokedToken(w), c.outsider(t)
	others := map[string]string{
		"a key for jobs alone": c.keyFor(t, api.CreateKeyRequest{Scopes: []api.Scope{api.ScopeJobsRead, api.ScopeJobsRun}}).Token,
		"a worker's key":       c.keyFor(t, api.CreateKeyRequest{Scopes: []api.Scope{api.ScopeWorker}}).Token,
		"a shared worker's":    c.keyFor(t, api.CreateKeyRequest{Shared: true}).Token,
	}

	methods := servedMethods(t, conn, c.token)
	if len(methods) < len(guardedMethods(held)) {
		t.Fatalf("the cell lists only %d methods", len(methods))
	}
	for _, m := range methods {
		name, service := string(m.Name()), string(m.Parent().FullName())
		guarded, isGuarded := guardedMethods(held)[name]
		t.Run(service+"/"+name, func(t *testing.T) {
			call := func(token string, b belongings) (codes.Code, string) {
				req, reply := guardedMethods(b)[name].req, dynamicpb.NewMessage(m.Output())
				if req == nil {
					req = dynamicpb.NewMessage(m.Input())
				}
				s := status.Convert(firstReply(t, conn, "/"+service+"/"+name, token, req, reply))
				return s.Code(), b.masked(fmt.Sprint(s.Code(), s.Message(), s.Details(), reply))
			}
			want := func(who, token string, code codes.Code) {
				if got, text := call(token, held); got != code {
					t.Errorf("%s: got %s, want %s", who, text, code)
				}
			}
			if strings.HasPrefix(service, "grpc.health.") {
				want("no key", "", codes.OK)
				return
			}
			want("no key", "", codes.Unauthenticated)
			want("a revoked key", revoked, codes.Unauthenticated)
			if strings.HasPrefix(service, "grpc.reflection.") || name == "GetCapabilities" {
				return // They say nothing about any organization.
			}
			if !isGuarded {
				want("a method that this test does not know", c.token, codes.Unimplemented)
				return
			}

			lacking := scopesWithout(guarded.scope)
			if name == "FindMissingBlobs" {
				lacking = scopesWithout(api.ScopeCacheRead, api.ScopeCacheUpload)
			}
			want("every other scope", c.keyFor(t, api.CreateKeyRequest{Scopes: lacking}).Token, codes.PermissionDenied)
			if guarded.scope == api.ScopeWorker {
				return
			}
			for who, token := range others {
				want(who, token, codes.PermissionDenied)
			}
			_, got := call(outsider, held)
			if _, twin := call(outsider, held.decoys()); got != twin {
				t.Errorf("another organization can tell what exists:\n%s\n%s", got, twin)
			}
			if code, text := call(c.keyFor(t, api.CreateKeyRequest{}).Token, held); code != codes.OK && (name != "Write" || code != codes.InvalidArgument) {
				t.Errorf("a default key of the owner: %s", text)
			}
		})
	}
}

func TestRevocationDisconnectsAWorker(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	c := w.serve("worker: {enabled: false}")
	key := c.keyFor(t, api.CreateKeyRequest{Shared: true})
	worker := w.using(c, key.Token).start("worker", "--cell", c.grpc, "--data", scratchDir(t), "--allow-unisolated")
	worker.await("joined the cell")
	w.using(c, c.token).ok("key", "revoke", key.ID)
	worker.await("revoked")
}
