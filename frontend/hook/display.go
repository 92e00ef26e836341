package hook

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/ciresk/ciresk/frontend/contentguard"
	"github.com/ciresk/ciresk/frontend/home"
)

const (
	// partsWait bounds the wait for an earlier part, whose hook started before this one.
	partsWait       = 5 * time.Second
	messageLifetime = 10 * time.Minute
	// classifiedContext is how much of the message before a part the classifier sees with it.
	classifiedContext = 4 << 10
)

// errAlreadyWithheld hides a part that follows the notice.
var errAlreadyWithheld = errors.New("an earlier part was withheld")

// judgeDisplay judges a part of a message together with the parts before it.
// Once those hold a finding, so does every later part, which keeps the body of
// a key off the screen along with its first line.
func judgeDisplay(ctx context.Context, g *contentguard.Guard, e *event) (contentguard.Finding, error) {
	before := ""
	if e.Index != 0 || !e.Final {
		dir, err := statePath("messages", e.SessionID, e.MessageID)
		if err != nil {
			return "", err
		}
		if before, err = (message{dir}).exchange(ctx, e); err != nil {
			return "", err
		}
	}
	if finding := g.Scan(before + e.Delta); finding != "" {
		if g.Scan(before) != "" {
			return "", errAlreadyWithheld
		}
		return finding, nil
	}
	if e.Delta == "" {
		return "", nil
	}
	return g.Classify(ctx, contentguard.Reply, "", before[max(0, len(before)-classifiedContext):]+e.Delta)
}

// A message is a folder in which the hooks of its parts, which overlap in time,
// leave their text for each other. The last of them to have read removes it.
type message struct{ dir string }

func (m message) file(kind string, index int) string {
	return filepath.Join(m.dir, kind+strconv.Itoa(index))
}

// exchange stores the event's part and returns the text before it.
func (m message) exchange(ctx context.Context, e *event) (string, error) {
	if err := home.WriteFile(m.file("part", e.Index), []byte(e.Delta)); err != nil {
		return "", fmt.Errorf("store a part of the message: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, partsWait)
	defer cancel()
	var before strings.Builder
	for index := range e.Index {
		part, err := m.await(ctx, index)
		if err != nil {
			return "", err
		}
		before.Write(part)
	}
	// What these fail to write or remove, the sweep takes later.
	if e.Final {
		_ = home.WriteFile(filepath.Join(m.dir, "last"), []byte(strconv.Itoa(e.Index)))
		sweep(filepath.Dir(m.dir), messageLifetime)
	}
	_ = os.WriteFile(m.file("read", e.Index), nil, 0o600)
	if m.finished() {
		_ = os.RemoveAll(m.dir)
	}
	return before.String(), nil
}

// await polls: the wait is rare and brief, and a file watch would cost every call more.
func (m message) await(ctx context.Context, index int) ([]byte, error) {
	for {
		part, err := os.ReadFile(m.file("part", index))
		if !errors.Is(err, fs.ErrNotExist) {
			return part, err
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("part %d of the message never came", index)
		case <-time.After(2 * time.Millisecond):
		}
	}
}

func (m message) finished() bool {
	text, _ := os.ReadFile(filepath.Join(m.dir, "last"))
	last, err := strconv.Atoi(string(text))
	for index := 0; err == nil && index <= last; index++ {
		_, err = os.Stat(m.file("read", index))
	}
	return err == nil
}
