package stack_test

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/release"
	"github.com/davit/davit/stack"
)

// In the second version a release changes, one comes, one leaves, and an object moves.
func (w *world) version(v int) stack.Stack {
	if v == 1 {
		return of(w.release("a", cm("a", 1), cm("moving", 1)), w.release("old a", cm("old", 1)))
	}
	return of(w.release("a", cm("a", 2)), w.release("new a", cm("moving", 2)))
}

// refusing has the server refuse the real write of one ConfigMap, which its dry run passes.
func refusing(name string) faults.Hook {
	return func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if r := faults.Describe(req); r.Write && path.Base(r.Path) == name {
			return faults.Respond(req, apierrors.NewBadRequest("not today"))
		}
		return next.RoundTrip(req)
	}
}

func TestKillAfterEachWriteHeals(t *testing.T) {
	v1, v2 := []string{"a=1@a", "moving=1@a", "old=1@old"}, []string{"a=2@a", "moving=2@new"}
	for name, c := range map[string]struct {
		run   func(*world) error
		check func(*world, error)
	}{
		"apply": {
			func(w *world) error { _, err := w.apply(w.version(2)); return err },
			func(w *world, err error) {
				require.NoError(w, err)
				assert.Equal(w, v2, w.configs())
				assert.Equal(w, []string{"a deployed", "new deployed"}, w.releases())
				w.rests(w.version(2))
				w.must(w.rollback(1))
				assert.Equal(w, v1, w.configs())
			},
		},
		"atomic": {
			func(w *world) error {
				w.traffic.Intercept(refusing("last"))
				_, err := w.apply(of(append(w.version(2).Releases, w.release("last new", cm("last", 2)))...), davit.WithAtomic(true))
				return err
			},
			func(w *world, err error) {
				var undone *release.RollbackError
				require.ErrorAs(w, err, &undone)
				require.NoError(w, undone.RollbackErr)
				assert.Equal(w, v1, w.configs())
				assert.Equal(w, []string{"a deployed", "old deployed"}, w.releases())
				w.rests(w.version(1))
			},
		},
		"uninstall": {
			func(w *world) error { _, err := w.uninstall(); return err },
			func(w *world, err error) {
				require.NoError(w, err)
				assert.Empty(w, w.configs())
				assert.Empty(w, w.records())
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			try := func(t *testing.T, k int) (writes int) {
				w := beginOn(t, second.Get(t))
				w.must(w.apply(w.version(1)))
				uid, victim := w.uid("moving"), w.with(davit.WithLockTTL(2*time.Second))
				if k > 0 {
					die, _ := faults.DieAfterWrite(k)
					victim.traffic.Intercept(die)
					_ = c.run(victim)
					victim = w
				}
				c.check(w, c.run(victim))
				if name != "uninstall" {
					assert.Equal(t, uid, w.uid("moving"))
				}
				return len(victim.traffic.Writes())
			}
			var all sync.WaitGroup
			slots := make(chan struct{}, 8)
			for k := range try(t, 0) {
				all.Go(func() {
					slots <- struct{}{}
					defer func() { <-slots }()
					t.Run(fmt.Sprint(k+1), func(t *testing.T) { try(t, k+1) })
				})
			}
			all.Wait()
		})
	}
}

func TestRivalsNeverInterleave(t *testing.T) {
	w := begin(t)
	const rivals = 4
	var mu sync.Mutex
	var writers []int
	var all sync.WaitGroup
	for i := range rivals {
		rival := w.with()
		rival.traffic.Intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if r := faults.Describe(req); r.Write && !r.Record() {
				mu.Lock()
				writers = append(writers, i)
				mu.Unlock()
			}
			return next.RoundTrip(req)
		})
		all.Go(func() {
			own := fmt.Sprint("own", i)
			_, err := rival.apply(of(w.release("a", cm("a", i)), w.release("b a", cm("b", i)), w.release(own+" b", cm(own, i))))
			assert.NoError(t, err)
		})
	}
	all.Wait()
	turns := slices.Compact(writers)
	require.Len(t, turns, rivals)
	last := turns[rivals-1]
	assert.Equal(t, []string{fmt.Sprintf("a=%d@a", last), fmt.Sprintf("b=%d@b", last), fmt.Sprintf("own%d=%[1]d@own%[1]d", last)}, w.configs())
}
