package drivertest

import (
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/pkg/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/contrib/internal/testservers"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

func TestPostgreSQLRestartsDuringAnUpgrade(t *testing.T) {
	t.Parallel()
	server := testservers.NewPostgres(t)
	driver := openPostgres(t, server)
	haltAtFirstObject := func() davit.Option {
		halt := sync.OnceFunc(server.Halt)
		return davit.WithEvents(func(e release.Event) {
			if e.Type == release.EventObject {
				halt()
			}
		})
	}

	t.Run("back in time for the same call", func(t *testing.T) {
		a := installed(t, driver)
		var missed sync.Once
		resumed := false
		client := newClient(t, env.Get(t).Config(), &hooked{Driver: driver, hook: func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if errors.Is(err, storage.ErrUnavailable) {
				missed.Do(func() { resumed = assert.NoError(t, server.Resume(t.Context())) })
			}
			return resp, err
		}}, davit.WithLockTTL(5*time.Minute))
		require.NoError(t, a.upgrade(t.Context(), client, haltAtFirstObject()))
		require.True(t, resumed, "the upgrade met the outage")
		a.isAt(t, 2)
	})

	t.Run("away for longer than the run may take", func(t *testing.T) {
		a := installed(t, driver)
		client := newClient(t, env.Get(t).Config(), driver, davit.WithLockTTL(2*time.Second), davit.WithTimeout(8*time.Second))
		require.ErrorIs(t, a.upgrade(t.Context(), client, haltAtFirstObject()), release.ErrLockLost)
		require.NoError(t, server.Resume(t.Context()))
		require.NoError(t, a.upgrade(t.Context(), a.client))
		a.isAt(t, 2)
	})
}
