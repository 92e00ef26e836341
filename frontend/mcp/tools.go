package mcp

import (
	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ciresk/ciresk/frontend/api"
)

func (s *server) addTools() {
	add(s, s.runTool(), run)
	add(s, reading("job_summary", "Summarize a job", choices[summaryInput]("response_format", "concise", "detailed"),
		"Gives a job's verdict with its compiler errors, failing tests with file and line, and the end of the output. Does not wait: use ci__job_wait for that. Read this before ci__job_tests or ci__job_logs."), jobSummary)
	add(s, reading("job_wait", "Wait for a job", schema[waitInput](),
		"Waits for a job, then gives what ci__job_summary gives. If the job is still going after wait_s, gives its state and poll_after_ms instead: call again. That is not a pass."), jobWait)
	add(s, reading("job_tests", "List a job's tests", schema[pageInput](),
		"Lists test cases, failing first, with file, line and message. Use it when ci__job_summary shows fewer failures than failing_tests_total. Pass next_cursor as cursor for more."), jobTests)
	add(s, reading("job_logs", "Read part of a job's output", schema[logsInput](),
		"Gives a bounded slice of the failed tasks' output: the end, the lines that match grep, or what follows offset. Try ci__job_summary and ci__job_tests first, and prefer grep to paging."), jobLogs)
	add(s, reading("job_warnings", "List a job's warnings", schema[pageInput](),
		"Lists each distinct compiler or linter diagnostic once, with file and line, and counts by kind. Cheaper than searching with ci__job_logs."), jobWarnings)
	add(s, reading("job_artifacts", "List a job's outputs", schema[artifactsInput](),
		"Lists the files that tasks kept as outputs, with sizes and URLs that need no token and soon expire. Name one in excerpt to read the start of its text. For what tasks printed, use ci__job_logs."), jobArtifacts)
	add(s, &sdk.Tool{
		Name: "job_cancel", Title: "Cancel a job", InputSchema: schema[cancelInput](),
		Description: "Stops a job for everyone who is waiting for it, after asking the user to confirm. Cancelled is false if it had already ended or the user declined. To merely stop waiting, do not call ci__job_wait again.",
		Annotations: &sdk.ToolAnnotations{DestructiveHint: new(true), IdempotentHint: true, OpenWorldHint: new(false)},
		Meta:        sdk.Meta{"anthropic/requiresUserInteraction": true},
	}, jobCancel)
	add(s, reading("jobs_list", "List jobs",
		choices[listInput]("state", api.Queued, api.Running, api.Succeeded, api.Failed, api.Cancelled, api.TimedOut, api.InfraError),
		"Lists jobs, newest first, as compact rows without logs. Pass an id to ci__job_summary."), jobsList)
}

func (s *server) runTool() *sdk.Tool {
	tool := &sdk.Tool{
		Name: "run", Title: "Run a task",
		Annotations: &sdk.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(false)},
	}
	const outcome = " Gives the job, or its summary if it ends within wait_s. Until the verdict is no longer \"running\", call ci__job_wait."
	input := schema[runInput]()
	if s.Tree != nil {
		tool.Description = "Runs a task of .ciresk/ci.yaml, such as check or test, on the working tree as it is now, uncommitted edits included. Only kind is needed." + outcome
	} else {
		tool.Description = "Runs a task of .ciresk/ci.yaml, such as check or test, on an uploaded tree_root or on a ref of a public repository. " +
			"This server cannot see your files: for uncommitted edits, run `ciresk ci check` in a shell." + outcome
		input.Required = append(input.Required, "repo")
		input.Properties["dir"].Description = "the folder that holds .ciresk, relative to the tree's root"
	}
	tool.InputSchema = input
	return tool
}

func reading(name, title string, input *jsonschema.Schema, description string) *sdk.Tool {
	return &sdk.Tool{
		Name: name, Title: title, Description: description, InputSchema: input,
		Annotations: &sdk.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true, OpenWorldHint: new(false)},
	}
}

// schema gives each property one type, as some clients cannot pass on a union with null.
func schema[In any]() *jsonschema.Schema {
	s, err := jsonschema.For[In](nil)
	if err != nil {
		panic(err)
	}
	for _, property := range s.Properties {
		if n := len(property.Types); n > 0 {
			property.Type, property.Types = property.Types[n-1], nil
		}
		if property.Type == "integer" || property.Type == "number" {
			property.Minimum = new(0.0)
		}
	}
	return s
}

func choices[In any, V ~string](property string, values ...V) *jsonschema.Schema {
	s := schema[In]()
	for _, value := range values {
		s.Properties[property].Enum = append(s.Properties[property].Enum, string(value))
	}
	return s
}
