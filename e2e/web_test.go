package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/ciresk/ciresk/e2e/need"
	"github.com/ciresk/ciresk/frontend/api"
)

// A tab is a page of a headless Chromium that can reach only loopback.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func newTab(t *testing.T) tab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(need.Tool(t, "chromium")), chromedp.UserDataDir(scratchDir(t)), chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)
	ctx, stopClock := context.WithTimeout(context.Background(), patience)
	ctx, stopBrowser := chromedp.NewExecAllocator(ctx, options...)
	ctx, _ = chromedp.NewContext(ctx)
	t.Cleanup(func() {
		_ = chromedp.Cancel(ctx) // stopBrowser kills one that would not close.
		stopBrowser()
		stopClock()
	})
	err := chromedp.Do(ctx)
	need.That(t, err == nil, fmt.Sprintf("a Chromium that starts (%v)", err))
	return tab{t, ctx}
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	fromTab(b, chromedp.Steps(steps...))
}

func fromTab[T any](b tab, action chromedp.Action[T]) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, action)
	if err != nil {
		b.t.Fatal(err)
	}
	return value
}

func tellTab[P, R any](b tab, command cdp.Command[P, R], params P) R {
	b.t.Helper()
	return fromTab(b, func(ctx context.Context, t *chromedp.Target) (R, error) { return cdp.Call(ctx, t, command, params) })
}

// shows waits until the element holds text.
func (b tab) shows(selector, text string) {
	b.t.Helper()
	b.do(chromedp.WaitVisible(fmt.Sprintf(`//*[@id=%q][contains(., %q)]`, selector, text)))
}

func (b tab) holds(condition string) {
	b.t.Helper()
	if !fromTab(b, chromedp.Evaluate[bool](condition)) {
		b.t.Errorf("on the page, this is false: %s", condition)
	}
}

// inspect checks a page at each width and in each scheme. With CIRESK_TEST_SCREENSHOTS naming a folder, it saves the views there.
func (b tab) inspect(name, url string) {
	b.t.Helper()
	for _, view := range []struct {
		width  int64
		scheme string
	}{{1200, "light"}, {375, "dark"}} {
		tellTab(b, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: view.scheme}}})
		b.do(chromedp.EmulateViewport(view.width, 600), chromedp.Navigate(url))
		b.holds(`document.querySelector("h1").innerText != "That did not work" && !document.querySelector("img, marquee") && !window.injected`)
		b.holds(`document.documentElement.scrollWidth <= innerWidth`)
		if dir := os.Getenv("CIRESK_TEST_SCREENSHOTS"); dir != "" {
			png := fromTab(b, chromedp.FullScreenshot(100))
			if err := os.WriteFile(filepath.Join(dir, name+"-"+view.scheme+".png"), png, 0o644); err != nil {
				b.t.Fatal(err)
			}
		}
	}
}

const webManifest = `
tasks:
  check: {needs: [build, test]}
  build:
    run: mkdir out && echo '<script>window.injected=1</script>' >'out/<img src=x>.html'
    outputs: [out]
  test:
    run: |
      echo '<marquee>in the log</marquee>'
      echo 'an ordinary line'
      cp report.in report.xml
      exit 1
    reports: [report.xml]
  slow:
    run: for n in $(seq 3000); do echo "tick $n."; sleep 0.1; done
`

func TestPagesInABrowser(t *testing.T) {
	t.Parallel()
	w := newWorld(t, webManifest)
	w.write("report.in", `<testsuite><testcase name="&lt;img src=x onerror=window.injected=1&gt;"><failure message="&lt;marquee&gt;got 1"/></testcase></testsuite>`)
	b := newTab(t)
	cell := w.serve("")
	w = w.using(cell, cell.token)
	failed := w.summary(1, "ci", "check", "--actor", "<marquee>actor")

	// A page needs a sign-in, and comes back after it.
	b.do(chromedp.Navigate(failed.URL), chromedp.SendKeys(chromedp.CSS("#key"), cell.token+kb.Enter))
	b.shows("verdict", "failed")
	b.shows("evidence", "<img src=x onerror=window.injected=1>")
	b.shows("output", "<marquee>in the log</marquee>")
	b.shows("results", "out/<img src=x>.html")
	b.shows("results", "first run")
	b.holds(`document.querySelector("a[download]") != null`)
	b.do(chromedp.SendKeys(chromedp.CSS("input[name=grep]"), "absent"+kb.Enter))
	b.shows("output", "no line matches")

	// `ci open` signs in a browser that has no cookie.
	slow := w.summary(0, "ci", "run", "slow")
	tellTab(b, network.ClearBrowserCookies, cdp.Empty{})
	b.do(chromedp.Navigate(ask[api.SignInLink](w, 0, "ci", "open", "last").Data.URL))
	b.shows("output", "tick 1.")
	ticks := fromTab(b, chromedp.Evaluate[int](`window.stayed = true; document.getElementById("output").innerText.split("tick").length`))
	b.shows("output", fmt.Sprintf("tick %d.", ticks+5))
	b.holds(`window.stayed === true`)

	for name, path := range map[string]string{
		"jobs": "/", "failed": "/jobs/" + failed.ID, "running": "/jobs/" + slow.ID, "tests": "/jobs/" + failed.ID + "/tests",
		"workers": "/workers", "usage": "/usage", "flaky": "/flaky",
	} {
		b.inspect(name, cell.url+path)
	}

	cookies := tellTab(b, network.GetCookies, network.GetCookiesParams{}).Cookies
	forged, err := http.NewRequestWithContext(t.Context(), http.MethodPost, slow.URL+"/cancel", strings.NewReader(""))
	w.must(err)
	forged.Header.Set("Origin", "https://elsewhere.example")
	for _, c := range cookies {
		forged.AddCookie(&http.Cookie{Name: c.Name, Value: c.Value})
	}
	response, err := http.DefaultClient.Do(forged)
	w.must(err)
	w.must(response.Body.Close())
	if verdict := w.summary(0, "ci", "summary", slow.ID).Verdict; len(cookies) == 0 || response.StatusCode != http.StatusForbidden || verdict != api.Running {
		t.Fatalf("a cross-site cancel with %d cookies: got status %d and a job that is %s", len(cookies), response.StatusCode, verdict)
	}

	b.do(chromedp.Navigate(slow.URL), chromedp.SendKeys(chromedp.CSS("#cancel"), kb.Enter))
	b.shows("verdict", "cancelled")
	w.run("ci", "wait", slow.ID).exits(6)
}
