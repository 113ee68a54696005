package drivertest

import (
	"context"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

// hooked passes each call of a driver through a hook as if it were a request, so that one fault counts the
// writes to the storage and to the cluster.
type hooked struct {
	storage.Driver
	hook faults.Hook
	// written holds each entry's last data, without the count of a lock's renewals.
	written sync.Map
}

type roundTripper func() error

func (f roundTripper) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{Body: http.NoBody}, f()
}

func (h *hooked) call(method string, f func() error) error {
	resp, err := h.hook(&http.Request{Method: method, URL: &url.URL{Path: "/storage"}}, roundTripper(f))
	if err == nil {
		return resp.Body.Close()
	}
	return err
}

func (h *hooked) Get(ctx context.Context, key storage.Key) (e storage.Entry, err error) {
	err = h.call(http.MethodGet, func() (err error) { e, err = h.Driver.Get(ctx, key); return err })
	return e, err
}

func (h *hooked) List(ctx context.Context, q storage.Query) (entries []storage.Entry, err error) {
	err = h.call(http.MethodGet, func() (err error) { entries, err = h.Driver.List(ctx, q); return err })
	return entries, err
}

func (h *hooked) Put(ctx context.Context, e storage.Entry) (version string, err error) {
	// How often a lock is renewed depends on the machine, and a renewal changes nothing else. It is not counted.
	method, data := http.MethodPut, regexp.MustCompile(`"beat":\d+`).ReplaceAllString(string(e.Data), "")
	if last, _ := h.written.Swap(e.Key, data); last == data {
		method = http.MethodGet
	}
	err = h.call(method, func() (err error) { version, err = h.Driver.Put(ctx, e); return err })
	return version, err
}

func (h *hooked) Delete(ctx context.Context, key storage.Key, version string) error {
	return h.call(http.MethodDelete, func() error { return h.Driver.Delete(ctx, key, version) })
}

// crash has the upgrade to the next version die after its kth write, and then repeats it.
// It reports false if the upgrade made fewer writes, and so did not die.
func (a *app) crash(t *testing.T, k int) (died bool) {
	t.Helper()
	// The next run has to wait the term out. On a busy machine a short one is lost before the kth write.
	for term := 2 * time.Second; ; term *= 2 {
		a.next++
		hook, dead := faults.DieAfterWrite(k)
		cfg, _ := faults.Wrap(env.Get(t).Config(), hook)
		err := a.upgrade(t.Context(), newClient(t, cfg, &hooked{Driver: a.driver, hook: hook}, shortHistory(), davit.WithLockTTL(term)))
		select {
		case <-dead:
			died = true
		default:
		}
		if !died && err != nil {
			require.ErrorIs(t, err, release.ErrLockLost)
		}
		require.NoError(t, a.upgrade(t.Context(), a.client), "after write %d", k)
		a.isAt(t, a.next)
		require.False(t, t.Failed(), "after write %d", k)
		if died || err == nil {
			return died
		}
	}
}

// shortHistory gives each upgrade old chunks to delete, and so makes them all alike.
func shortHistory() davit.ClientOption { return davit.WithMaxHistory(1) }

func TestCrashAfterEveryWrite(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(t *testing.T, _ int, driver storage.Driver) {
		// Several releases share the values of k, so that they wait out their locks at the same time.
		const lanes = 5
		survived := make([]int, lanes)
		together(t, lanes, lanes, strconv.Itoa, func(t *testing.T, lane int) {
			a, k := installed(t, driver, shortHistory()), lane
			for a.next = 1; a.crash(t, k); {
				k += lanes
			}
			survived[lane] = k
			a.uninstall(t)
		})
		writes := slices.Min(survived) - 1
		require.Greater(t, writes, 6, "3 objects, the lock, a chunk, the intent and the commit")
		t.Logf("the upgrade makes %d writes", writes)
	})
}
