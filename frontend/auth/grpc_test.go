package auth_test

import (
	"context"
	"reflect"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth/authtest"
)

var anyMethod = &grpc.UnaryServerInfo{FullMethod: "/service/Method"}

func callerOf(ctx context.Context, _ any) (any, error) { return cas.CallerFrom(ctx), nil }

func TestCallersGetTheirRightsAndPartitions(t *testing.T) {
	s := authtest.Open(t)
	const reapi = cas.RightRead | cas.RightUpload | cas.RightExecute | cas.RightWriteResults
	trusted, untrusted := s.Key(t, api.CreateKeyRequest{}), s.Key(t, api.CreateKeyRequest{Untrusted: true, Org: "acme"})
	shared := s.Key(t, api.CreateKeyRequest{Shared: true})
	for token, want := range map[string]cas.Caller{
		trusted.Token:   {Org: "default", Name: trusted.ID, Rights: reapi, Partitions: []string{"reapi"}},
		untrusted.Token: {Org: "acme", Name: untrusted.ID, Rights: reapi, Untrusted: true, Partitions: []string{"reapi/untrusted/" + untrusted.ID, "reapi"}},
		shared.Token:    {Name: shared.ID, Rights: cas.RightWork, Partitions: []string{"reapi"}},
	} {
		got, err := s.Unary(metadata.NewIncomingContext(t.Context(), metadata.Pairs("authorization", "bearer "+token)), nil, anyMethod, callerOf)
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

func BenchmarkUnary(b *testing.B) {
	s := authtest.Open(b)
	ctx := metadata.NewIncomingContext(b.Context(), metadata.Pairs("authorization", "Bearer "+s.Key(b, api.CreateKeyRequest{}).Token))
	for b.Loop() {
		if _, err := s.Unary(ctx, nil, anyMethod, callerOf); err != nil {
			b.Fatal(err)
		}
	}
}
