package report

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"io"

	"github.com/ciresk/ciresk/frontend/api"
)

type xmlCounts struct {
	Tests    int `xml:"tests,attr"`
	Failures int `xml:"failures,attr"`
	Skipped  int `xml:"skipped,attr"`
}

type xmlSuites struct {
	XMLName xml.Name `xml:"testsuites"`
	xmlCounts
	Suites []*xmlSuite `xml:"testsuite"`
}

type xmlSuite struct {
	Name string `xml:"name,attr"`
	xmlCounts
	Cases []xmlCase `xml:"testcase"`
}

type xmlCase struct {
	Name    string      `xml:"name,attr"`
	Class   string      `xml:"classname,attr"`
	File    string      `xml:"file,attr,omitempty"`
	Line    int         `xml:"line,attr,omitempty"`
	Time    string      `xml:"time,attr"`
	Failure *xmlOutcome `xml:"failure"`
	Flaky   *xmlOutcome `xml:"flakyFailure"`
	Skipped *xmlOutcome `xml:"skipped"`
}

type xmlOutcome struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

func (c *xmlCounts) add(status api.TestStatus) {
	c.Tests++
	switch status {
	case api.TestFailed:
		c.Failures++
	case api.TestSkipped:
		c.Skipped++
	}
}

// WriteJUnit writes tests as JUnit XML, with a suite for each task.
func WriteJUnit(w io.Writer, tests []api.Test) error {
	var all xmlSuites
	byTask := map[string]*xmlSuite{}
	for _, t := range tests {
		suite := byTask[t.Task]
		if suite == nil {
			suite = &xmlSuite{Name: t.Task}
			byTask[t.Task] = suite
			all.Suites = append(all.Suites, suite)
		}
		c := xmlCase{
			Name: t.Name, Class: cmp.Or(t.Suite, t.Task), File: t.File, Line: t.Line,
			Time: fmt.Sprintf("%.3f", float64(t.DurationMS)/1000),
		}
		outcome := &xmlOutcome{Message: firstLine(t.Message), Text: t.Message}
		switch t.Status {
		case api.TestFailed:
			c.Failure = outcome
		case api.TestFlaky:
			c.Flaky = outcome
		case api.TestSkipped:
			c.Skipped = outcome
		}
		suite.Cases = append(suite.Cases, c)
		suite.add(t.Status)
		all.add(t.Status)
	}
	body, err := xml.MarshalIndent(all, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, body)
	}
	if err != nil {
		return fmt.Errorf("write JUnit XML: %w", err)
	}
	return nil
}
