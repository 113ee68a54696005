package plan

import (
	"context"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/internal/server"
	"github.com/davit/davit/release"
)

// Here identifies the cluster that the requests go to.
func (e Env) Here(ctx context.Context) (here record.Cluster, err error) {
	here.Server = server.Address(e.API.Cluster.Typed())
	if cfg := e.API.Cluster.Config(); cfg != nil {
		trusted := &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAFile: cfg.CAFile, CAData: cfg.CAData}}
		if rest.LoadTLSFiles(trusted) == nil && len(trusted.CAData) > 0 {
			here.Authority = object.Digest(trusted.CAData)
		}
	}
	here.ID, err = e.API.ClusterID(ctx)
	return here, err
}

// Locate returns the cluster that a release's records are to name after a run, which is none if they are in it. If they
// name another now it returns an alert, or refuses.
func (e Env) Locate(ctx context.Context, head *record.Head[record.Release]) (here record.Cluster, alerts []string, err error) {
	if !e.RecordsOutside {
		return here, nil, nil
	}
	recorded := head.State.Cluster
	if here, err = e.Here(ctx); err != nil || recorded == (record.Cluster{}) {
		return here, nil, err
	}
	if other := recorded.Differs(here); other != "" {
		alerts, err = e.elsewhere("the records of release " + head.Key.String() + " are about " + other)
	} else if here.ID == "" {
		here = recorded
	}
	return here, alerts, err
}

// LocateAloud is Locate for a call that has no plan to put an alert in.
func (e Env) LocateAloud(ctx context.Context, head *record.Head[record.Release], warn func(context.Context, string, ...any)) (record.Cluster, error) {
	here, alerts, err := e.Locate(ctx, head)
	for _, alert := range alerts {
		warn(ctx, "%s", alert)
	}
	return here, err
}

func (e Env) elsewhere(finding string) (alerts []string, err error) {
	if e.RequireSameCluster {
		return nil, errs.New(release.ErrOtherCluster, "%s: give each cluster its own storage", finding)
	}
	return []string{finding + ": a run uses their values and passwords here, and they are then about this cluster"}, nil
}

// locateByObjects stands in for Locate where the records name no cluster: they do name their objects' UIDs.
func (d *draft) locateByObjects(env Env) (err error) {
	recorded := Filter(d.changes(), func(s *step) bool { return d.Inventory.Entries[s.Ref].UID != "" })
	if env.RecordsOutside && d.State.Cluster == (record.Cluster{}) && len(recorded) > 0 &&
		!slices.ContainsFunc(recorded, func(s *step) bool { return s.Live != nil && string(s.Live.UID) == s.Entry.UID }) {
		d.Alerts, err = env.elsewhere("the records of release " + d.Key.String() + " may be about another cluster, since none of their objects is in this one")
	}
	return err
}
