package store

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
)

var killRounds = flag.Int("kill-rounds", 6, "how often the crash test kills its writer")

const (
	victimDir   = "CIRESK_TEST_VICTIM_DIR"
	victimRound = "CIRESK_TEST_VICTIM_ROUND"
	writers     = 6
	// A limit this size makes for small packs, and is never reached.
	victimLimit = 64 << 20
	// roundsPerStore keeps the writes of all rounds within that limit.
	roundsPerStore = 10
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(victimDir); dir != "" {
		round, _ := strconv.Atoi(os.Getenv(victimRound))
		fmt.Fprintln(os.Stderr, writeUntilKilled(dir, round))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func victimBlob(n int) cas.Blob {
	if n%53 == 0 {
		return seeded(n, maxPackedBytes+1)
	}
	return seeded(n, 1+n*37%9000)
}

// counterOf names a result that one writer keeps replacing, with ever higher numbers.
func counterOf(n int) cas.Digest { return cas.Sum([]byte{byte(n % writers)}) }

// writeUntilKilled prints each number once its blob and results are acknowledged, and rewrites packs all the while.
func writeUntilKilled(dir string, round int) error {
	s, err := Open(dir, Options{MaxBytes: victimLimit})
	if err != nil {
		return err
	}
	ctx, failed := context.Background(), make(chan error)
	for w := range writers {
		go func() {
			results := s.Results(org, "")
			for n := round*writers*1000 + w; n < round*writers*1000+300; n += writers {
				b := victimBlob(n)
				if err := errors.Join(s.Blobs(org).Put(ctx, b), results.Put(ctx, b.Digest, resultOf(b)),
					results.Put(ctx, counterOf(n), &repb.ActionResult{ExitCode: int32(n)})); err != nil {
					failed <- err
					return
				}
				fmt.Println(n)
			}
		}()
	}
	go func() {
		for {
			if err := s.exclusively(ctx, func() error {
				packs := s.allPacks()
				return s.rewrite(ctx, packs[:min(len(packs), 2)], 0)
			}); err != nil {
				failed <- err
			}
		}
	}()
	return <-failed
}

func TestNothingAcknowledgedIsLostToAKill(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	var dir string
	var acknowledged []int
	for round := range *killRounds {
		if round%roundsPerStore == 0 {
			dir, acknowledged = t.TempDir(), nil
		}
		victim := exec.CommandContext(t.Context(), os.Args[0])
		victim.Env, victim.Stderr = []string{victimDir + "=" + dir, victimRound + "=" + strconv.Itoa(round)}, os.Stderr
		out, err := victim.StdoutPipe()
		must(t, err)
		must(t, victim.Start())
		left := 1 + random.IntN(120)
		for lines := bufio.NewScanner(out); lines.Scan(); {
			n, err := strconv.Atoi(lines.Text())
			must(t, err)
			acknowledged = append(acknowledged, n)
			if left--; left == 0 {
				must(t, victim.Process.Kill())
			}
		}
		if err := victim.Wait(); left > 0 {
			t.Fatalf("round %d: the writer ended by itself: %v", round, err)
		}
		// Checking a copy leaves the next writer to recover from the kill by itself.
		checkSurvivors(t, copyOf(t, dir), acknowledged)
	}
}

func checkSurvivors(t *testing.T, dir string, acknowledged []int) {
	t.Helper()
	defer os.RemoveAll(dir)
	s := openAt(t, dir, victimLimit)
	defer s.Close()
	results := s.Results(org, "")
	for _, n := range acknowledged {
		b := victimBlob(n)
		wantBlobs(t, s, b)
		if r, err := results.Get(t.Context(), b.Digest); err != nil || r.OutputFiles[0].Path != b.Digest.Hex() {
			t.Fatalf("result %d: got %v, %v", n, r, err)
		}
		if r, err := results.Get(t.Context(), counterOf(n)); err != nil || int(r.ExitCode) < n {
			t.Fatalf("a result went back from %d to %v: %v", n, r, err)
		}
	}
	if found, err := s.Verify(t.Context()); err != nil || found.Damaged != 0 {
		t.Fatalf("Verify: %+v, %v", found, err)
	}
}
