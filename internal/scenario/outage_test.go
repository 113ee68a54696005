package scenario

import (
	"flag"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/upgrade"
)

var outageLength = flag.Duration("outage", 5*time.Second, "how long the API server is stopped, which is twice the lock's term")

// reaching returns an option under which f is called once the run's requests and events have matched the patterns in turn.
func (w *world) reaching(patterns []string, f func()) upgrade.Option {
	var mu sync.Mutex
	see := func(what string) {
		mu.Lock()
		reached := false
		if len(patterns) > 0 && regexp.MustCompile(patterns[0]).MatchString(what) {
			patterns = patterns[1:]
			reached = len(patterns) == 0
		}
		mu.Unlock()
		if reached {
			f()
		}
	}
	w.onRequest(func(r faults.Request) bool { see(r.String()); return false }, nil)
	return davit.WithEvents(func(e release.Event) { see("event " + string(e.Type)) })
}

func (w *world) restartable(v int, image string) manifest.Source {
	return w.source(cm("common", fmt.Sprint(v)), cm(fmt.Sprint("only", v), "x"), deployment("web", fmt.Sprint(image, ":", v)),
		crd(sizeField), widget("w", fmt.Sprint("size: ", v)), hook(job("before", good), "pre-upgrade", ""), hook(secret("after", "a: b"), "post-upgrade", ""))
}

// Each release is brought to its own phase of an atomic upgrade, so that one outage meets them all.
func TestAPIServerIsAwayAtEachPhase(t *testing.T) {
	t.Parallel()
	const head, chunk, back = `^PUT .*/davit\.releases\.`, `^POST .*/secrets(\?|$)`, "event rolling-back"
	phases := map[string][]string{
		"planning":            {`^GET .*/configmaps`},
		"locking":             {head},
		"preflight":           {`dryRun=`},
		"recording intent":    {head, chunk},
		"pre hook":            {"event hook-started", "watch=true"},
		"applying":            {"event hook-finished", `^PATCH .*/configmaps/`},
		"waiting":             {"event applied", "watch=true"},
		"post hook":           {"event applied", "event hook-started"},
		"pruning":             {`^DELETE .*/only1`},
		"committing":          {`^DELETE .*/only1`, chunk},
		"unlocking":           {`^DELETE .*/only1`, `^DELETE .*/secrets`},
		"failing: waiting":    {"event applied", "watch=true"},
		"failing: turning":    {back},
		"failing: applying":   {back, `^PATCH .*/configmaps/`},
		"failing: waiting on": {back, "event applied"},
		"failing: committing": {back, `^DELETE .*/only2`, chunk},
	}
	cluster := testcluster.New(t, testcluster.WithRestarts())
	var arrived, ended sync.WaitGroup
	stopped := make(chan struct{})
	for name, patterns := range phases {
		arrived.Add(1)
		arrive := sync.OnceFunc(arrived.Done)
		ended.Go(func() {
			defer arrive()
			t.Run(name, func(t *testing.T) {
				w := beginOn(t, cluster, davit.WithLockTTL(*outageLength/2), davit.WithTimeout(5*time.Minute))
				w.must(w.install(w.restartable(1, good)))
				image, want, met := good, 2, atomic.Bool{}
				if strings.HasPrefix(name, "failing") {
					image, want = bad, 1
				}
				_, err := w.upgrade(w.restartable(2, image), davit.WithAtomic(true), w.reaching(patterns, func() {
					met.Store(true)
					arrive()
					<-stopped
				}))
				require.True(t, met.Load(), "the phase was reached: %v", err)
				if want == 1 {
					var undone *release.RollbackError
					require.ErrorAs(t, err, &undone)
					err = undone.RollbackErr
				}
				require.NoError(t, err)
				assert.Equal(t, []string{fmt.Sprint("common=", want), fmt.Sprint("only", want, "=x")}, w.configs())
				assert.Equal(t, fmt.Sprint(want), w.field("widgets.$NS.test/w", "spec.size"))
				h, _, err := w.head()
				require.NoError(t, err)
				assert.Nil(t, h.Lock)
				statuses := w.statuses()
				assert.Equal(t, deployed, statuses[len(statuses)-1])
				w.noDrift()
			})
		})
	}
	arrived.Wait()
	start := cluster.StopAPIServer(t)
	close(stopped)
	time.Sleep(*outageLength) // the fault itself
	start()
	ended.Wait()
}

func TestExpiredTokenIsCalledSo(t *testing.T) {
	t.Parallel()
	moments := [][]string{{"event hook-finished"}, {"event applied"}, {"event applied", "watch=true"}}
	together(t, 2*len(moments), 3, func(t *testing.T, i int) {
		opts := []davit.ClientOption{davit.WithLockTTL(2 * time.Second)}
		if i%2 == 1 {
			opts = append(opts, davit.WithStorage(storage.Memory()))
		}
		w := beginOn(t, env.Get(t), opts...)
		w.deploy(cm("a", "1"))
		var expired atomic.Bool
		expire := w.reaching(moments[i/2], func() { expired.Store(true) })
		w.traffic.Intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if expired.Load() {
				return faults.Respond(req, apierrors.NewUnauthorized("Unauthorized"))
			}
			return next.RoundTrip(req)
		})
		err := w.fails(w.upgrade(w.source(deployment("web", held), hook(cm("h", "1"), "pre-upgrade", "")), expire))
		assert.ErrorContains(t, err, "the credentials were refused")
		assert.NotContains(t, err.Error(), "lost")
	})
}
