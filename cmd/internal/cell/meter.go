package cell

import (
	"context"
	"time"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas/server"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/budget"
)

// reapiActor is who a key's plain REAPI actions are charged to.
const reapiActor = "reapi"

// metered holds plain REAPI actions to their key's daily caps, which would
// otherwise bind only those who chose to submit a job.
type metered struct {
	*execution.Scheduler
	cell *cell
}

func (m metered) Run(ctx context.Context, req execution.Request) execution.Outcome {
	c := m.cell
	limits := c.config.policy(req.Org).Budgets
	// A charge is a durable write, which a build of many small actions should not pay for nothing.
	if limits.Day == (budget.Caps{}) && limits.KeyDay == (budget.Caps{}) {
		return m.Scheduler.Run(ctx, req)
	}
	ledger, payer := c.jobs.Ledger(), budget.Payer{Org: req.Org, Key: req.Actor, Actor: reapiActor, Limits: limits}
	if report := ledger.Report(payer); report.Day.Remaining != nil && *report.Day.Remaining == 0 {
		return execution.Failure(status.Errorf(codes.ResourceExhausted,
			"this key has spent today's units; the cap resets at %s", report.ResetsAt.Format(time.RFC3339)))
	}
	if ledger.SoftSpent(payer) {
		req.Priority = execution.NewPriority(server.MaxPriority)
	}

	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	meter := ledger.Meter(payer, func(e *api.Error) { stop(status.Error(codes.ResourceExhausted, e.Message)) })
	req.Observer = meterObserver{req.Observer, meter}
	out := m.Scheduler.Run(running, req)
	if codes.Code(out.Response.GetStatus().GetCode()) == codes.Canceled && running.Err() != nil && ctx.Err() == nil {
		out.Response.Status = status.Convert(context.Cause(running)).Proto()
	}
	err := meter.Settle(func() error {
		return c.db.Update(func(tx *bolt.Tx) error { return budget.Charge(tx, payer, out.Ran.Seconds()*out.CPUs) })
	})
	if err != nil {
		c.log.Error("cannot charge for an action", "action", req.Action, "key", payer.Key, "error", err)
	}
	return out
}

type meterObserver struct {
	execution.Observer
	meter *budget.Meter
}

func (o meterObserver) Queued() {
	o.meter.Stop(0)
	o.Observer.Queued()
}

func (o meterObserver) Started(worker string, cpus float64) {
	o.meter.Start(cpus)
	o.Observer.Started(worker, cpus)
}
