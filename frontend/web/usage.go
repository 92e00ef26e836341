package web

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
)

type usagePage struct {
	// Active lists the days that had jobs, latest first.
	Active  []api.DayUsage
	Total   api.DayUsage
	HitRate string
	Charts  []chart
}

// A chart has a bar for each day. Its lengths are percentages.
type chart struct {
	Title, Top, Middle, First, Last string
	Bars                            []bar
}

type bar struct {
	X, Y, Width, Height float64
	Label               string
}

func hitRate(c api.CacheCounts) float64 {
	return 100 * float64(c.Hits) / float64(max(1, c.Hits+c.Misses))
}

func (s *site) usage(ctx context.Context, _ *http.Request) (view, error) {
	usage, err := s.jobs.Usage(ctx, api.UsageRequest{})
	if err != nil {
		return view{}, err
	}
	var page usagePage
	days, dearest := usage.Data.Days, 0.0
	for _, d := range slices.Backward(days) {
		if d.Jobs > 0 {
			page.Active = append(page.Active, d)
		}
		page.Total.Jobs += d.Jobs
		page.Total.Failed += d.Failed
		page.Total.Cost += d.Cost
		page.Total.Cache.Hits += d.Cache.Hits
		page.Total.Cache.Misses += d.Cache.Misses
		dearest = max(dearest, d.Cost)
	}
	page.HitRate = fmt.Sprintf("%.0f%%", hitRate(page.Total.Cache))
	page.Charts = []chart{
		newChart("Cache hit rate", "%", 100, days, func(d api.DayUsage) float64 { return hitRate(d.Cache) }),
		newChart("Spending, in vCPU-seconds", "", roundUp(dearest), days, func(d api.DayUsage) float64 { return d.Cost }),
	}
	return view{Template: "usage", Title: "Usage", Section: "usage", Data: page}, nil
}

// roundUp returns a top for an axis whose half is a round number too.
func roundUp(most float64) float64 {
	step := 2 * math.Pow(10, math.Floor(math.Log10(max(most, 2)/2)))
	return math.Ceil(max(most, 2)/step) * step
}

func newChart(title, unit string, top float64, days []api.DayUsage, value func(api.DayUsage) float64) chart {
	const short = "Jan 2"
	c := chart{
		Title: title, Top: fmt.Sprintf("%.0f%s", top, unit), Middle: fmt.Sprintf("%.0f%s", top/2, unit),
		First: days[0].Day.Format(short), Last: days[len(days)-1].Day.Format(short),
	}
	slot := 100 / float64(len(days))
	for i, d := range days {
		height := 100 * value(d) / top
		c.Bars = append(c.Bars, bar{
			X: slot * (float64(i) + 0.12), Y: 100 - height, Width: slot * 0.76, Height: height,
			Label: fmt.Sprintf("%s: %.1f%s", d.Day.Format(time.DateOnly), value(d), unit),
		})
	}
	return c
}
