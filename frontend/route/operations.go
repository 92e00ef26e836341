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
)
