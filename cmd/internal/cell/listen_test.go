package cell

import (
	"net"
	"testing"

	"github.com/ciresk/ciresk/frontend/session"
)

// A personal cell runs tasks without a sandbox if it must, and pulls images with its owner's logins.
func TestACellThatIsSetUpForOthersIsNotPersonal(t *testing.T) {
	loopback, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer loopback.Close()
	for settings, want := range map[*config]bool{
		{}:                              true,
		{URL: "https://ci.example.com"}: false,
		{AllowCleartext: true}:          false,
		{OIDC: &session.Provider{}}:     false,
	} {
		if got := (&cell{config: settings, httpListener: loopback, grpcListener: loopback}).personal(); got != want {
			t.Errorf("%+v: personal is %t", *settings, got)
		}
	}
}
