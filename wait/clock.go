package wait

import (
	"cmp"
	"net/http"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/warnings"
	"github.com/davit/davit/kube"
)

// tick is the resolution of the times in objects and in the Date header.
const tick = time.Second

// serverClock is the API server's time, as the Date of its answers tells it. It is only ever compared with times that
// the API server wrote, so neither a node's clock nor the client's has to be right.
type serverClock struct {
	next http.RoundTripper

	mu          sync.Mutex
	date, heard time.Time
}

// client returns a dynamic client on the cluster's connection whose answers set the clock.
// Where that connection is not to be had, it returns the cluster's own, and the clock knows no time.
func (c *serverClock) client(cluster *kube.Cluster) dynamic.Interface {
	typed, _ := cluster.Typed().CoreV1().RESTClient().(*rest.RESTClient)
	if typed == nil || typed.Client == nil {
		return cluster.Dynamic()
	}
	connection := *typed.Client
	c.next, connection.Transport = cmp.Or(connection.Transport, http.DefaultTransport), c
	root := typed.Get().AbsPath().URL()
	root.RawQuery = ""
	client, err := dynamic.NewForConfigAndClient(&rest.Config{
		Host: root.String(), QPS: -1, RateLimiter: typed.GetRateLimiter(), WarningHandlerWithContext: warnings.Handler{},
	}, &connection)
	if err != nil {
		return cluster.Dynamic()
	}
	return client
}

// RoundTrip notes the date of each answer.
func (c *serverClock) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := c.next.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusOK {
		return resp, err
	}
	if date, err := http.ParseTime(resp.Header.Get("Date")); err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.date, c.heard = date, time.Now()
	}
	return resp, nil
}

// since returns how long ago the server wrote t, give or take a tick, or zero if that is not known.
func (c *serverClock) since(t time.Time) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.IsZero() || c.date.IsZero() {
		return 0
	}
	return max(0, c.date.Sub(t)+time.Since(c.heard))
}

// statusWritten returns when an object's status last changed, by the API server's clock, or zero if that is not known.
func statusWritten(obj metav1.Object) (last time.Time) {
	for _, entry := range obj.GetManagedFields() {
		if entry.Subresource == "status" && entry.Time != nil && entry.Time.After(last) {
			last = entry.Time.Time
		}
	}
	return last
}
