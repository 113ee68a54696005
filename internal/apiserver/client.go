// Package apiserver makes davit's requests for objects: with retries, paging and a bound on how many are in flight.
// It turns the server's refusals into types, and knows nothing of releases.
package apiserver

import (
	"cmp"
	"context"
	"time"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/dynamic"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/mask"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/kube"
)

// SettleTime is how long the server's caches and controllers may take to act on a write that another depends on.
const SettleTime = 10 * time.Second

// oldestMinor is the first Kubernetes 1.x on which an apply can create a Service with a precondition.
const oldestMinor = 23

// Client is a value, whose copies share the bound on requests. It cannot change the cluster, and sends each write as
// a dry run, until Writing says otherwise.
type Client struct {
	Cluster *kube.Cluster
	// APIs is what the cluster served when Discover was called.
	APIs *kube.APIs
	// Mask, if set, learns the values of each Secret that is read.
	Mask *mask.Masker
	// Lists, if set, are shared with the observations of other releases.
	Lists *Lists
	// User, if set, makes the requests for whole objects in place of the cluster's own.
	User dynamic.Interface

	slots    chan struct{}
	fence    Fence
	identity *identity
}

// Fence sends a write if, and for as long as, the caller may write.
type Fence func(ctx context.Context, write func(context.Context) error) error

// New returns a client with at most limit requests in flight.
func New(cluster *kube.Cluster, limit int) Client {
	return Client{Cluster: cluster, slots: make(chan struct{}, limit), identity: &identity{turn: make(chan struct{}, 1)}}
}

// Writing returns a client whose writes are real, and pass the fence, unless that is nil.
func (c Client) Writing(fence Fence) Client {
	if c.fence = fence; fence == nil {
		c.fence = func(ctx context.Context, write func(context.Context) error) error { return write(ctx) }
	}
	return c
}

// DryRun returns a client that cannot write.
func (c Client) DryRun() Client {
	c.fence = nil
	return c
}

// Fenced makes writes that go another way, if the client may write at all.
func (c Client) Fenced(ctx context.Context, write func(context.Context) error) error {
	if c.fence == nil {
		return nil
	}
	return c.fence(ctx, write)
}

// Within returns a client whose requests count against the bound of another, in place of its own.
func (c Client) Within(other Client) Client {
	c.slots = other.slots
	return c
}

// Limit returns the bound on requests in flight.
func (c Client) Limit() int { return cap(c.slots) }

// Discover returns a client that knows what the cluster serves now.
func (c Client) Discover(ctx context.Context) (_ Client, err error) {
	if c.APIs, err = c.Cluster.Discover(ctx); err == nil && !c.AtLeast(oldestMinor) {
		err = errors.Errorf("the cluster runs Kubernetes %s, and davit needs 1.%d or later", c.APIs.Version.GitVersion, oldestMinor)
	}
	return c, err
}

// AtLeast reports whether the server is of Kubernetes 1.minor or later, or does not say.
func (c Client) AtLeast(minor uint) bool {
	v, err := utilversion.ParseGeneric(c.APIs.Version.GitVersion)
	return err != nil || v.Major() != 1 || v.Minor() >= minor
}

// Call makes a request, and repeats it while it fails for a passing reason. It keeps its slot while it backs
// off, so a server that answers 429 sees fewer requests at once.
func Call[T any](ctx context.Context, c Client, request func() (T, error)) (none T, _ error) {
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
		v, err := retry.Get(ctx, request)
		return v, typed(err)
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// WithTimeout is context.WithTimeout with a cause that says how long the time was. Every request is made
// under such a context, so this is also where client-go is silenced.
func WithTimeout(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(retry.Quiet(ctx), d, errs.New(context.DeadlineExceeded, "timed out after %s", d))
}

// gone reports whether a request for an object failed because that, or its whole kind, is known to be absent.
func (c Client) gone(ctx context.Context, resource kube.Resource, err error) bool {
	return apierrors.IsNotFound(err) || c.KindGone(ctx, resource, err)
}

// KindGone reports whether a request failed with a 404 because its kind is no longer served. Only discovery can tell.
func (c Client) KindGone(ctx context.Context, resource kube.Resource, err error) bool {
	notFound := func(err error) bool { return apierrors.IsNotFound(err) || RefusalOf(err).Cause == NoPath }
	if !notFound(err) {
		return false
	}
	const lag = time.Second // of discovery behind the removal of a CRD
	began := time.Now()
	return errors.Is(retry.While(ctx, func(err error) bool { return notFound(err) && time.Since(began) < lag }, func() error {
		apis, failure := c.Cluster.Discover(ctx)
		if failure == nil {
			_, failure = apis.Find(resource.GroupKind(), "")
		}
		return cmp.Or(failure, err)
	}), kube.ErrNotServed)
}
