package testcluster

import (
	"net"
	"testing"
	"time"
)

// WithRestarts allows StopAPIServer, by giving the server no time for a graceful end.
func WithRestarts() Option { return func(o *options) { o.stopTimeout = time.Nanosecond } }

// StopAPIServer kills the API server, and returns a function that starts it again on the same port and data.
func (c *Cluster) StopAPIServer(t testing.TB) (start func()) {
	t.Helper()
	api := c.plane.servers.APIServer
	_ = api.Stop() // it reports that it had to kill
	Eventually(t, "the API server's port to close", func() bool {
		conn, err := net.Dial("tcp", api.HostPort())
		if err == nil {
			_ = conn.Close()
		}
		return err != nil
	})
	return func() { check(t, api.Start()) }
}
