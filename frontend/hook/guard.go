package hook

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/ciresk/ciresk/frontend/contentguard"
	"github.com/ciresk/ciresk/frontend/home"
	"github.com/ciresk/ciresk/frontend/render"
)

// These end the guard before a client's shortest default timeout for the event.
const (
	guardDeadline   = 25 * time.Second
	displayDeadline = 9 * time.Second
)

// Guard is the content guard.
func (h Hook) Guard(ctx context.Context) error {
	e, err := h.read()
	subject, outcome := "text", "withheld"
	deadline := guardDeadline
	switch e.Name {
	case promptEvent:
		subject, outcome = "prompt", "blocked"
	case preToolEvent:
		subject, outcome = "tool call", "denied"
	case resultEvent:
		subject = "result (the tool did run)"
	case displayEvent:
		subject, deadline = "message", displayDeadline
	case "":
		err = errors.Join(err, errors.New("the document names no hook_event_name"))
	default:
		return nil
	}
	var finding contentguard.Finding
	if err == nil {
		ctx, cancel := context.WithTimeoutCause(ctx, deadline, fmt.Errorf("it took longer than %s", deadline))
		defer cancel()
		finding, err = inTime(ctx, func() (contentguard.Finding, error) { return h.judgeContent(ctx, e) })
	}
	opening := fmt.Sprintf("Ciresk's content guard %s this %s", outcome, subject)
	switch {
	case errors.Is(err, errAlreadyWithheld) && e.Final:
		return h.object(e, "(The rest of the message is withheld too.)")
	case errors.Is(err, errAlreadyWithheld):
		return h.object(e, "")
	case err != nil:
		return h.object(e, fmt.Sprintf("%s because it could not be checked: %v. The guard's settings are in %s.", opening, err, settingsHint))
	case finding != "":
		return h.object(e, fmt.Sprintf("%s: it holds %s.", opening, finding))
	}
	return nil
}

const settingsHint = contentguard.File + ", which `ciresk ci doctor` finds and checks"

// GuardSettings returns the path of the content guard's settings, and what is wrong with them.
func GuardSettings(getenv func(string) string) (file string, g *contentguard.Guard, err error) {
	dir, err := home.Dir()
	if err != nil {
		return "", nil, err
	}
	file = filepath.Join(dir, contentguard.File)
	g, err = contentguard.Load(file, getenv)
	return file, g, err
}

func (h Hook) judgeContent(ctx context.Context, e *event) (contentguard.Finding, error) {
	_, g, err := GuardSettings(h.Getenv)
	if err != nil {
		return "", err
	}
	var source contentguard.Source
	var texts []string
	switch e.Name {
	case displayEvent:
		return judgeDisplay(ctx, g, e)
	case promptEvent:
		source, texts = contentguard.Prompt, []string{e.Prompt}
	case preToolEvent:
		if !g.AllowsTool(e.ToolName) {
			return contentguard.Finding(fmt.Sprintf("a call of %s, which is not among the allowed tools", render.Line(e.ToolName))), nil
		}
		source, texts = contentguard.ToolCall, append(textsOf(e.ToolInput), e.Command)
	case resultEvent:
		source, texts = contentguard.ToolResult, textsOf(e.ToolResponse)
		// A client may show stdout and stderr with nothing between them.
		if finding := scanJoint(g, e); finding != "" {
			return finding, nil
		}
	}
	text := strings.Trim(strings.Join(texts, "\n"), "\n")
	if finding := g.Scan(text); finding != "" {
		return finding, nil
	}
	return g.Classify(ctx, source, e.ToolName, text)
}
