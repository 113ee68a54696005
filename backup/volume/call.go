package volume

import (
	"context"
	stderrors "errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pkg/errors"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/data"
	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/hold"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

const (
	// claimsAtOnce bounds the streams, and so the memory.
	claimsAtOnce = 4
	// tidyTime is for putting things back, also once the call's context has ended.
	tidyTime = time.Minute
)

// call is what a save and a restore have in common: their namespaces, helpers and stopped workloads.
type call struct {
	data.Call
	sites map[string]*site
	// stopped has each workload that the call holds.
	stopped map[kube.Ref]*stoppage
	// awaited are the workloads to wait for once they are back.
	awaited map[kube.Ref]bool

	mu      sync.Mutex
	helpers map[*helper]bool
	started int
}

// site is a namespace with claims.
type site struct {
	hold.Site
	users users
	// unseen is why some kind of workload could not be listed.
	unseen error
	// run is nil until the call may change something there.
	run *hold.Run
}

func newCall(c data.Call) *call {
	return &call{Call: c, sites: map[string]*site{}, stopped: map[kube.Ref]*stoppage{}, awaited: map[kube.Ref]bool{}, helpers: map[*helper]bool{}}
}

func (c *call) checkClient() error {
	if c.API.Cluster.Config() == nil {
		return errs.Invalid("the data of volumes needs a client that was made from a rest.Config")
	}
	return nil
}

// survey reads what uses the claims of a namespace now.
func (c *call) survey(ctx context.Context, namespace string) (s *site, err error) {
	if s = c.sites[namespace]; s == nil {
		s = &site{Site: hold.Site{Session: c.Session, API: c.API, Namespace: namespace}}
		c.sites[namespace] = s
	}
	s.users, s.unseen, err = c.list(ctx, namespace, userKinds()...)
	return s, err
}

// enter begins the call's run in a namespace that it has surveyed, and first finishes the job of runs that have died.
func (c *call) enter(ctx context.Context, s *site) error {
	if s.run != nil || c.DryRun {
		return nil
	}
	others, err := s.Runs(ctx)
	if err != nil {
		return err
	}
	for _, u := range s.users {
		if run := hold.RunOf(u); run != "" && !slices.Contains(others, run) {
			others = append(others, run)
		}
	}
	var over []string
	for _, run := range others {
		var locked *release.LockedError
		if err := s.Recover(ctx, run); err == nil {
			over = append(over, run)
		} else if !errors.As(err, &locked) || ctx.Err() != nil {
			return errors.WithMessage(err, "tidying up after an earlier run")
		}
	}
	if s.run, err = s.Begin(ctx); err != nil || len(others) == 0 {
		return err
	}
	for _, u := range s.users {
		switch m := hold.Of(u); {
		case m == nil:
		case !u.is(object.Pod):
			c.awaited[u.ref] = c.awaited[u.ref] || (m.Replicas > 0 && !m.Restore && slices.Contains(over, m.Run))
		case slices.Contains(over, m.Run):
			c.finishHooks(ctx, s, u)
		}
	}
	_, err = c.survey(ctx, s.Namespace)
	return err
}

// claim returns a live claim, or nil.
func (c *call) claim(ctx context.Context, ref kube.Ref) (*corev1.PersistentVolumeClaim, error) {
	live, err := c.API.Get(ctx, claims(), ref)
	if live == nil {
		return nil, err
	}
	claim := &corev1.PersistentVolumeClaim{}
	return claim, errors.WithStack(runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, claim))
}

func claims() kube.Resource { return apiserver.Core("persistentvolumeclaims", object.Claim) }

func checkMode(claim *corev1.PersistentVolumeClaim) error {
	if mode := claim.Spec.VolumeMode; mode != nil && *mode == corev1.PersistentVolumeBlock {
		return errs.Invalid("it is a raw block volume, which has no files to copy")
	}
	return nil
}

// exclusive reports whether a helper has to wait until the claim's pod has gone.
func (s *site) exclusive(ref kube.Ref, claim *corev1.PersistentVolumeClaim) bool {
	return slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) && len(s.users.pods(ref)) > 0
}

// about names the claim in a failure.
func about(claim kube.Ref, err error) error {
	if err == nil {
		return nil
	}
	return &release.ObjectError{Ref: claim, Err: err}
}

// tidying returns a context that outlasts ctx.
func tidying(ctx context.Context, more time.Duration) (context.Context, context.CancelFunc) {
	return apiserver.WithTimeout(context.WithoutCancel(ctx), tidyTime+more)
}

// leave frees the call's locks.
func (c *call) leave(ctx context.Context) (err error) {
	for _, s := range c.sites {
		if s.run != nil {
			err, s.run = stderrors.Join(err, s.run.End(ctx)), nil
		}
	}
	return err
}

// toAwait returns the workloads that were ready, and are back.
func (c *call) toAwait() []kube.Ref {
	return slices.DeleteFunc(slices.SortedFunc(maps.Keys(c.awaited), kube.Ref.Compare), func(ref kube.Ref) bool { return !c.awaited[ref] || c.stopped[ref] != nil })
}

func (c *call) await(ctx context.Context, refs []kube.Ref) error {
	if len(refs) == 0 {
		return nil
	}
	return c.Waiter(ctx, c.API.Cluster).Ready(ctx, wait.Ref(refs...))
}
