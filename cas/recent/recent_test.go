package recent_test

import (
	"testing"

	"github.com/ciresk/ciresk/cas/recent"
)

func TestKeepsWhatIsUsedAndForgetsTheRest(t *testing.T) {
	m := recent.New[int, int](10)
	for i := range 100 {
		m.Put(i, -i, 1)
		if _, ok := m.Get(0); !ok {
			t.Fatalf("after %d puts the key in use is gone", i)
		}
	}
	if _, ok := m.Get(50); ok {
		t.Error("an unused key outlived the limit")
	}
	if got, _ := m.Get(99); got != -99 {
		t.Errorf("the latest key: got %d, want -99", got)
	}
}
