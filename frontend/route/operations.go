package route

import "github.com/ciresk/ciresk/frontend/api"

// Running a cell.
var (
	Metrics = define[api.None, api.None](Info{
		Name: "metrics", Method: get, Path: "cell/metrics", Scope: api.ScopeMetrics, Download: "text/plain; version=0.0.4; charset=utf-8",
		Doc: "Describe the whole cell to Prometheus"})
	Backup = define[api.None, api.None](Info{
		Name: "backup", Method: get, Path: "cell/backup", Scope: api.ScopeOperator, Download: TypeBytes,
		Doc: "Download an archive of the data directory, while the cell goes on working"})
	Verify = define[api.None, api.StoreReport](Info{
		Name: "verify", Method: post, Path: "cell/verify", Scope: api.ScopeOperator,
		Doc: "Check every blob and result in the store, and drop the damaged ones"})
	GC = define[api.None, api.StoreReport](Info{
		Name: "gc", Method: post, Path: "cell/gc", Scope: api.ScopeOperator,
		Doc: "Give back the disk space that the store no longer needs"})
	DropResult = define[api.DropResultRequest, api.DroppedResult](Info{
		Name: "drop_result", Method: post, Path: "cell/drop", Scope: api.ScopeCacheResults,
		Doc: "Forget the result that REAPI clients get for an action"})
)
