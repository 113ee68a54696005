package faults_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/internal/testcluster/faults"
)

// server answers every request with a ConfigMap, keeps watches open, and counts what arrives.
type server struct {
	*httptest.Server
	seen atomic.Int64
}

func serve(hooks ...faults.Hook) (*server, typedv1.ConfigMapInterface, *faults.Transport) {
	s := &server{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if faults.Describe(r).Watch {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
			return
		}
		s.seen.Add(1)
		_, _ = w.Write([]byte(`{"apiVersion":"v1","kind":"ConfigMap"}`))
	}))
	cfg, transport := faults.Wrap(&rest.Config{Host: s.URL, QPS: -1}, hooks...)
	return s, typedv1.NewForConfigOrDie(cfg).ConfigMaps("ns"), transport
}

func write(ctx context.Context, c typedv1.ConfigMapInterface) error {
	_, err := c.Create(ctx, &corev1.ConfigMap{}, metav1.CreateOptions{})
	return err
}

func ExampleWrap() {
	s, client, transport := serve(faults.Unavailable(2))
	defer s.Close()
	fmt.Println(write(context.Background(), client))
	fmt.Println(write(context.Background(), client))
	fmt.Println(transport.Writes()[0], s.seen.Load())
	// Output:
	// <nil>
	// injected fault
	// POST /api/v1/namespaces/ns/configmaps 1
}

func TestDryRunsAreNoWrites(t *testing.T) {
	s, client, transport := serve()
	defer s.Close()
	dry := []string{metav1.DryRunAll}
	_, err := client.Create(t.Context(), &corev1.ConfigMap{}, metav1.CreateOptions{DryRun: dry})
	require.NoError(t, err)
	require.NoError(t, client.Delete(t.Context(), "dry", metav1.DeleteOptions{DryRun: dry}))
	require.NoError(t, client.Delete(t.Context(), "real", metav1.DeleteOptions{}))
	require.Len(t, transport.Requests(), 3)
	require.Equal(t, "[DELETE /api/v1/namespaces/ns/configmaps/real]", fmt.Sprint(transport.Writes()))
	transport.Reset()
	require.Empty(t, transport.Requests())
}

func TestDieAfterWriteLetsExactlyThatManyThrough(t *testing.T) {
	for k := range 4 {
		hook, dead := faults.DieAfterWrite(k)
		s, client, _ := serve(hook)
		w, err := client.Watch(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() { _ = write(t.Context(), client) })
		}
		<-dead
		assert.EqualValues(t, k, s.seen.Load())
		wg.Wait()
		_, open := <-w.ResultChan()
		assert.False(t, open)
		_, err = client.Get(t.Context(), "x", metav1.GetOptions{})
		assert.ErrorIs(t, err, faults.ErrDead)
		assert.False(t, retry.Transient(err))
		assert.EqualValues(t, k, s.seen.Load())
		s.Close()
	}
}

func TestLoseReply(t *testing.T) {
	hook, lost := faults.LoseReply(2)
	s, client, _ := serve(hook)
	defer s.Close()
	require.NoError(t, write(t.Context(), client))
	require.True(t, retry.Transient(write(t.Context(), client)))
	<-lost
	require.NoError(t, write(t.Context(), client))
	require.EqualValues(t, 3, s.seen.Load())
}

func TestWatchFaults(t *testing.T) {
	s, client, _ := serve(faults.ExpireWatches(1), faults.CutWatches(time.Millisecond))
	defer s.Close()
	w, err := client.Watch(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	e := <-w.ResultChan()
	require.Equal(t, watch.Error, e.Type)
	require.True(t, apierrors.IsResourceExpired(apierrors.FromObject(e.Object)))
	w, err = client.Watch(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	_, open := <-w.ResultChan()
	require.False(t, open)
}

func TestPauseAndLatencyHoldRequests(t *testing.T) {
	s, client, transport := serve()
	defer s.Close()
	for _, hold := range []func() func(){transport.Pause, func() func() { return transport.Intercept(faults.Latency(time.Hour)) }} {
		release := hold()
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		require.ErrorIs(t, write(ctx, client), context.DeadlineExceeded)
		cancel()
		release()
		require.NoError(t, write(t.Context(), client))
	}
	require.EqualValues(t, 2, s.seen.Load())
}
