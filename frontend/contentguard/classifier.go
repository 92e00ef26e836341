package contentguard

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	protocolVersion = 1
	defaultTimeout  = 5 * time.Second
	maxTimeout      = 20 * time.Second
	// A long text goes in pieces that overlap, so that no sentence is only seen cut.
	pieceBytes, overlapBytes = 32 << 10, 2 << 10
	maxRequests              = 4
	maxAnswerBytes           = 64 << 10
)

// A classifier is an endpoint that scores text for what no pattern can find.
type classifier struct {
	URL       string        `yaml:"url"`
	TokenEnv  string        `yaml:"token_env"`
	Threshold *float64      `yaml:"threshold"`
	Timeout   time.Duration `yaml:"timeout"`

	token string
}

type question struct {
	Version int      `json:"version"`
	Source  Source   `json:"source"`
	Tool    string   `json:"tool,omitempty"`
	Checks  []string `json:"checks"`
	Text    string   `json:"text"`
}

func checksFor(source Source) []string {
	switch source {
	case Prompt:
		return []string{"injection", "hazards"}
	case ToolResult:
		return []string{"indirect_injection", "hazards"}
	}
	return []string{"hazards"}
}

// flagged stops the other pieces' requests by being an error.
type flagged struct{ Finding }

func (f flagged) Error() string { return string(f.Finding) }

func (c *classifier) judge(ctx context.Context, source Source, tool, text string) (Finding, error) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(maxRequests)
	for start := 0; start == 0 || start+overlapBytes < len(text); start += pieceBytes - overlapBytes {
		piece := strings.ToValidUTF8(text[start:min(len(text), start+pieceBytes)], "")
		requests.Go(func() error { return c.ask(ctx, question{protocolVersion, source, tool, checksFor(source), piece}) })
	}
	err := requests.Wait()
	if f, ok := errors.AsType[flagged](err); ok {
		return f.Finding, nil
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return "", fmt.Errorf("the classifier did not answer within %s", c.Timeout)
	}
	return "", err
}

func (c *classifier) ask(ctx context.Context, q question) error {
	body, err := json.Marshal(q)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	// A redirect would send the text to an address that the user never chose.
	direct := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	resp, err := direct.Do(req)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	if err != nil {
		return fmt.Errorf("the classifier cannot be reached: %w", err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the classifier answered with status %d", resp.StatusCode)
	}
	var answer struct {
		Scores map[string]*float64 `json:"scores"`
	}
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxAnswerBytes)).Decode(&answer); err != nil {
		return errors.New(`the classifier's answer is not of the form {"scores": {"hazards": 0.1}}`)
	}
	for _, check := range q.Checks {
		score := answer.Scores[check]
		if score == nil || *score < 0 || *score > 1 {
			return fmt.Errorf("the classifier's answer has no score from 0 to 1 for %q", check)
		}
		if *score >= *c.Threshold {
			return flagged{Finding(fmt.Sprintf("what the classifier takes for %s (score %.2f)", strings.ReplaceAll(check, "_", " "), *score))}
		}
	}
	return nil
}
