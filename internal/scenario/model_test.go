package scenario

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pkg/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/upgrade"
)

var (
	modelSteps = flag.Int("model.steps", 80, "operations in the model test")
	modelSeed  = flag.Uint64("model.seed", 1, "seed of the model test")
)

// model knows, without reading davit's records, what each version of the application consists of.
// A revision's annotation names its version.
type model struct {
	*world
	random   *rand.Rand
	versions [][]string
	// foreign are the names that someone else has taken.
	foreign map[string]bool
	tally   map[string]int
}

type operation struct {
	name string
	call func(*world) (*release.Result, error)
	// version is what a success leaves, -1 for nothing, or -2 for whatever the rollback names.
	version int
}

func TestModel(t *testing.T) {
	m := &model{
		world: begin(t, modelOptions()...), random: rand.New(rand.NewPCG(*modelSeed, 0)),
		foreign: map[string]bool{}, tally: map[string]int{},
	}
	for step := range *modelSteps {
		m.step()
		m.checkAlways()
		require.False(t, t.Failed(), "at step %d with seed %d", step, *modelSeed)
	}
	m.must(m.uninstall())
	m.expect(nil)
	assert.Empty(t, m.records())
	t.Log("seed", *modelSeed, m.tally)
}

func modelOptions() []davit.ClientOption { return []davit.ClientOption{davit.WithMaxHistory(4)} }

func (m *model) name() string { return fmt.Sprint("c", m.random.IntN(8)) }

// deployment makes up a version, or takes an earlier one. Some have a hook that fails after the objects are applied.
func (m *model) deployment(isInstall bool) operation {
	version := m.random.IntN(len(m.versions) + 1)
	if version == len(m.versions) || m.random.IntN(3) > 0 {
		version = len(m.versions)
		objects := map[string]bool{}
		for range 1 + m.random.IntN(4) {
			objects[m.name()] = true
		}
		var names []string
		for name := range objects {
			names = append(names, name)
		}
		slices.Sort(names)
		for i := range names {
			names[i] += fmt.Sprint("=", m.random.IntN(3))
		}
		m.versions = append(m.versions, names)
	}
	var docs []string
	for _, object := range m.versions[version] {
		docs = append(docs, cm(object[:2], object[3:]))
	}
	op := operation{name: "upgrade", version: version}
	broken := m.random.IntN(6) == 0
	if broken {
		op.name = "broken upgrade"
		docs = append(docs, hook(spec(deployment("h", good), "replicas: -1"), "post-install,post-upgrade", ""))
	}
	src := m.source(docs...)
	options := []davit.DeployOption{davit.WithPreflight(!broken), davit.WithAtomic(m.random.IntN(3) == 0), davit.WithAnnotations(map[string]string{"version": fmt.Sprint(version)})}
	op.call = func(w *world) (*release.Result, error) {
		return w.upgrade(src, options[0], options[1], options[2], upgrade.WithInstall(true))
	}
	if isInstall && !broken {
		op.name, op.call = "install", func(w *world) (*release.Result, error) { return w.install(src, options[0], options[1], options[2]) }
	}
	return op
}

func (m *model) operation() operation {
	switch n := m.random.IntN(10); {
	case n < 2:
		revision := rollback.Previous
		if history := m.history(); n == 0 && len(history) > 0 {
			revision = history[m.random.IntN(len(history))].Revision
		}
		return operation{"rollback", func(w *world) (*release.Result, error) { return w.rollback(revision) }, -2}
	case n < 3:
		keep := install.WithKeepHistory(m.random.IntN(2) == 0)
		return operation{"uninstall", func(w *world) (*release.Result, error) { return w.uninstall(keep) }, -1}
	default:
		return m.deployment(n < 5)
	}
}

func (m *model) history() []release.Summary {
	history, err := m.client.History(m.Context(), m.key)
	require.True(m, err == nil || errors.Is(err, release.ErrNotFound), err)
	return history
}

func (m *model) step() {
	op := m.operation()
	switch n := m.random.IntN(13); {
	case n == 12:
		m.outage(op, m.random.IntN(2) == 0)
	case n < 3:
		m.tally["crash"]++
		m.crash(m.random.IntN(12), op.call)
	case n < 5:
		m.tally["lost reply"]++
		lose, _ := faults.LoseReply(1 + m.random.IntN(12))
		remove := m.traffic.Intercept(lose)
		res, err := op.call(m.world)
		remove()
		m.judge(op, res, err)
	case n < 7:
		m.tally["rival"]++
		m.race(op, m.operation())
	case n < 8:
		m.tally["stranger"]++
		m.stranger()
	default:
		res, err := op.call(m.world)
		m.judge(op, res, err)
	}
}

// outage cuts a run off for longer than its term, just as it sends a write. Alone it goes on as if nothing had happened.
// If a rival has taken over meanwhile, none of its writes gets through, not even that one.
func (m *model) outage(op operation, rival bool) {
	const term = 500 * time.Millisecond
	cutOff, k := m.with(append(modelOptions(), davit.WithLockTTL(term))...), 1+m.random.Int32N(2)
	var writes, late atomic.Int32
	struck, over, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
	cutOff.traffic.Intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		r := faults.Describe(req)
		write := r.Write && !r.Record()
		if write && writes.Add(1) == k {
			close(struck)
		}
		if writes.Load() >= k {
			select {
			case <-req.Context().Done():
			case <-over:
			}
			if err := req.Context().Err(); err != nil {
				return nil, err
			}
			if write {
				late.Add(1)
			}
		}
		return next.RoundTrip(req)
	})
	var res *release.Result
	var err error
	go func() {
		defer close(done)
		res, err = op.call(cutOff)
	}()
	select {
	case <-done: // it had less to write
		m.judge(op, res, err)
		return
	case <-struck:
	}
	if !rival {
		m.tally["outage"]++
		time.AfterFunc(term, func() { close(over) })
		<-done
		m.judge(op, res, err)
		return
	}
	m.tally["outage with a rival"]++
	next := m.operation()
	nextRes, nextErr := next.call(m.world)
	close(over)
	<-done
	assert.ErrorIs(m, err, release.ErrLockLost)
	assert.Zero(m, late.Load(), "two runs wrote together")
	m.judge(next, nextRes, nextErr)
}

// stranger takes a name, from the release if need be, or gives one back.
func (m *model) stranger() {
	for name := range m.foreign { // at most one, so that most runs get through
		m.remove("cm/" + name)
		delete(m.foreign, name)
		return
	}
	name := m.name()
	if m.get("cm/"+name) != nil {
		m.remove("cm/" + name)
	}
	m.create("someone", meta(cm(name, "foreign"), "labels: {davit.dev/release: app, davit.dev/namespace: $NS}"))
	m.foreign[name] = true
}

// permitted reports whether the model has a reason for the failure.
func (m *model) permitted(op operation, err error) bool {
	switch {
	case errors.Is(err, release.ErrOwnership):
		return len(m.foreign) > 0
	case errors.Is(err, release.ErrExists):
		return op.name == "install"
	case errors.Is(err, release.ErrNotFound):
		return op.name == "rollback"
	}
	return op.name == "broken upgrade" && errors.Is(err, release.ErrInvalid)
}

func (m *model) judge(op operation, res *release.Result, err error) {
	if err != nil {
		m.tally[op.name+" refused or failed"]++
		require.True(m, m.permitted(op, err), "%s: %v", op.name, err)
		var undone *release.RollbackError
		if errors.As(err, &undone) && undone.RollbackErr == nil && undone.Revision > 0 {
			m.expectNewest()
		}
		return
	}
	m.tally[op.name]++
	require.NotEqual(m, "broken upgrade", op.name)
	switch op.version {
	case -1:
		m.expect(nil)
	case -2:
		m.expectNewest()
		m.tidy()
	default:
		assert.Equal(m, deployed, res.Release.Status)
		m.expect(m.versions[op.version])
		m.tidy()
	}
}

func (m *model) race(ops ...operation) {
	var all sync.WaitGroup
	errs := make([]error, len(ops))
	for i, op := range ops {
		rival := m.with(modelOptions()...)
		all.Go(func() { _, errs[i] = op.call(rival) })
	}
	all.Wait()
	for i, err := range errs {
		require.True(m, err == nil || m.permitted(ops[i], err), "%s: %v", ops[i].name, err)
	}
	if errs[0] == nil && errs[1] == nil {
		m.expectNewest()
	}
}

func (m *model) expectNewest() {
	history := m.history()
	if len(history) == 0 || history[len(history)-1].Status == release.StatusUninstalled {
		m.expect(nil)
		return
	}
	newest := history[len(history)-1]
	require.Equal(m, deployed, newest.Status)
	var version int
	_, err := fmt.Sscan(newest.Annotations["version"], &version)
	require.NoError(m, err, "%+v", history)
	m.expect(m.versions[version])
}

func (m *model) expect(objects []string) {
	want := append([]string{}, objects...)
	for name := range m.foreign {
		want = append(want, name+"=foreign")
	}
	assert.ElementsMatch(m, want, m.configs())
}

func (m *model) checkAlways() {
	history, count := m.history(), 0
	for i, rev := range history {
		if rev.Status == deployed {
			count++
		}
		assert.True(m, i == 0 || rev.Revision > history[i-1].Revision)
	}
	assert.LessOrEqual(m, count, 1, "at most one revision is deployed")
	for name := range m.foreign {
		assert.Contains(m, m.configs(), name+"=foreign", "nothing foreign is changed or deleted")
	}
}
