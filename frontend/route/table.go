package route

import (
	"net/http"
	"reflect"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
)

const (
	get    = http.MethodGet
	post   = http.MethodPost
	put    = http.MethodPut
	remove = http.MethodDelete
)

// A Submission is a request for a job. As [TypeFrames], it is the first frame, and blobs of its tree follow.
type Submission struct {
	api.SubmitRequest
	// Wait holds the answer back until the job ends.
	Wait bool `json:"wait,omitempty"`
}

// A WaitRequest waits until a job ends or, if TimeoutS is set, for that many seconds at most.
type WaitRequest struct {
	api.JobRequest
	TimeoutS int `json:"timeout_s,omitempty"`
}

// A BlobRange is a blob from Offset on.
type BlobRange struct {
	Digest cas.Digest `json:"digest"`
	Offset int64      `json:"offset,omitempty"`
}

// A SignedFile is the part of an artifact's URL that the cell chose.
type SignedFile struct {
	Signed string `json:"signed"`
	// Name is only what a browser or curl calls the file.
	Name string `json:"name"`
}

// Jobs.
var (
	Submit = define[Submission, api.Summary](Info{
		Name: "submit", Method: post, Path: "jobs", Scope: api.ScopeJobsRun, Event: reflect.TypeFor[api.Summary](),
		Doc: "Submit a job, and optionally wait for it"})
	List = define[api.ListRequest, api.JobList](Info{
		Name: "jobs", Method: get, Path: "jobs", Scope: api.ScopeJobsRead, Doc: "List jobs, newest first"})
	Summary = define[api.SummaryRequest, api.Summary](Info{
		Name: "summary", Method: get, Path: "jobs/{job_id}", Scope: api.ScopeJobsRead, Doc: "Summarize a job"})
	Wait = define[WaitRequest, api.Summary](Info{
		Name: "wait", Method: get, Path: "jobs/{job_id}/wait", Scope: api.ScopeJobsRead, Event: reflect.TypeFor[api.Summary](),
		Doc: "Wait for a job"})
	Cancel = define[api.CancelRequest, api.Cancellation](Info{
		Name: "cancel", Method: post, Path: "jobs/{job_id}/cancel", Scope: api.ScopeJobsRun, Doc: "Cancel a job"})
	Compare = define[api.CompareRequest, api.Summary](Info{
		Name: "compare", Method: post, Path: "jobs/{job_id}/compare", Scope: api.ScopeJobsRun,
		Doc: "Relate a job's failing tests to the results of its base commit"})
	Tests = define[api.PageRequest, api.TestPage](Info{
		Name: "tests", Method: get, Path: "jobs/{job_id}/tests", Scope: api.ScopeJobsRead, Doc: "List a job's tests, failing first"})
	Warnings = define[api.PageRequest, api.WarningPage](Info{
		Name: "warnings", Method: get, Path: "jobs/{job_id}/warnings", Scope: api.ScopeJobsRead, Doc: "List a job's diagnostics"})
	Logs = define[api.LogRequest, api.LogSlice](Info{
		Name: "logs", Method: get, Path: "jobs/{job_id}/logs", Scope: api.ScopeJobsRead, Doc: "Read a slice of a job's output"})
	FollowLogs = define[api.LogRequest, api.None](Info{
		Name: "follow-logs", Method: get, Path: "jobs/{job_id}/logs/follow", Scope: api.ScopeJobsRead, Event: reflect.TypeFor[api.LogPart](),
		Doc: "Stream a job's output until it ends"})
	Artifacts = define[api.PageRequest, api.ArtifactPage](Info{
		Name: "artifacts", Method: get, Path: "jobs/{job_id}/artifacts", Scope: api.ScopeJobsRead, Doc: "List a job's outputs, with signed URLs"})
	Changes = define[api.JobRequest, api.Changes](Info{
		Name: "changes", Method: get, Path: "jobs/{job_id}/changes", Scope: api.ScopeJobsRead, Doc: "List what a job did to the files of its tree"})
	ExplainMiss = define[api.JobRequest, api.Misses](Info{
		Name: "explain-miss", Method: get, Path: "jobs/{job_id}/misses", Scope: api.ScopeJobsRead, Doc: "Explain why a job's tasks ran"})
	Drop = define[api.DropRequest, api.Dropped](Info{
		Name: "drop", Method: post, Path: "jobs/{job_id}/drop", Scope: api.ScopeJobsRun, Doc: "Forget the cached results that a job used or recorded"})
)

// An organization as a whole.
var (
	Budget = define[api.BudgetRequest, api.BudgetReport](Info{
		Name: "budget", Method: get, Path: "budget", Scope: api.ScopeJobsRead, Doc: "Report an actor's budget"})
	Fleet = define[api.None, api.Fleet](Info{
		Name: "fleet", Method: get, Path: "fleet", Scope: api.ScopeJobsRead, Doc: "List the workers"})
	Usage = define[api.UsageRequest, api.Usage](Info{
		Name: "usage", Method: get, Path: "usage", Scope: api.ScopeJobsRead, Doc: "Total jobs, cost and cache use by day"})
	Reliability = define[api.None, api.Reliability](Info{
		Name: "reliability", Method: get, Path: "reliability", Scope: api.ScopeJobsRead, Doc: "List flaky tests and failed cache audits"})
)

// Blobs.
var (
	MissingBlobs = define[api.Digests, api.Digests](Info{
		Name: "missing-blobs", Method: post, Path: "blobs/missing", Scope: api.ScopeJobsRun, Doc: "List those of the blobs that the organization lacks"})
	PutBlobs = define[api.None, api.None](Info{
		Name: "put-blobs", Method: post, Path: "blobs", Scope: api.ScopeJobsRun, Upload: TypeFrames, Doc: "Store many blobs"})
	WriteBlob = define[api.BlobRequest, api.None](Info{
		Name: "write-blob", Method: put, Path: "blobs/{digest...}", Scope: api.ScopeJobsRun, Upload: TypeBytes, Doc: "Store one blob"})
	ReadBlobs = define[api.Digests, api.None](Info{
		Name: "read-blobs", Method: post, Path: "blobs/read", Scope: api.ScopeJobsRead, Download: TypeFrames, Doc: "Read many blobs, in any order"})
	OpenBlob = define[BlobRange, api.None](Info{
		Name: "open-blob", Method: get, Path: "blobs/{digest...}", Scope: api.ScopeJobsRead, Download: TypeBytes, Doc: "Read one blob"})
	Artifact = define[SignedFile, api.None](Info{
		Name: "artifact", Method: get, Path: "downloads/{signed}/{name}", Public: true, Download: TypeBytes, Doc: "Download an artifact by its signed URL"})
)

// Access.
var (
	WhoAmI = define[api.None, api.Principal](Info{
		Name: "whoami", Method: get, Path: "whoami", Doc: "Describe the caller"})
	SignInLink = define[api.SignInLinkRequest, api.SignInLink](Info{
		Name: "sign-in-link", Method: post, Path: "sign-in-links", Scope: api.ScopeJobsRead, Doc: "Make a link that signs a browser in, once"})
	CreateKey = define[api.CreateKeyRequest, api.NewKey](Info{
		Name: "key-create", Method: post, Path: "keys", Scope: api.ScopeAdmin, Once: true, Doc: "Create a key"})
	ListKeys = define[api.OrgRequest, api.KeyList](Info{
		Name: "key-list", Method: get, Path: "keys", Scope: api.ScopeAdmin, Doc: "List keys"})
	RevokeKey = define[api.KeyRequest, api.Key](Info{
		Name: "key-revoke", Method: remove, Path: "keys/{key}", Scope: api.ScopeAdmin, Doc: "Revoke a key"})
	SetSecret = define[api.SetSecretRequest, api.Secret](Info{
		Name: "secret-set", Method: put, Path: "secrets/{name}", Scope: api.ScopeAdmin, Doc: "Store a secret"})
	ListSecrets = define[api.OrgRequest, api.SecretList](Info{
		Name: "secret-list", Method: get, Path: "secrets", Scope: api.ScopeAdmin, Doc: "List the names of secrets"})
	DeleteSecret = define[api.SecretRequest, api.Secret](Info{
		Name: "secret-delete", Method: remove, Path: "secrets/{name}", Scope: api.ScopeAdmin, Once: true, Doc: "Delete a secret"})
)
