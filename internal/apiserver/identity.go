package apiserver

import (
	"context"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/object"
)

// identity is the answer to ClusterID, which the copies of a client share.
type identity struct {
	turn  chan struct{}
	id    string
	known bool
}

// ClusterID returns what tells the cluster from every other: the UID of its namespace kube-system. It is "" if the
// caller may not read that, or if there is none. The server is asked until it has answered once.
func (c Client) ClusterID(ctx context.Context) (string, error) {
	select {
	case c.identity.turn <- struct{}{}:
		defer func() { <-c.identity.turn }()
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
	if c.identity.known {
		return c.identity.id, nil
	}
	live, err := c.GetMeta(ctx, Core("namespaces", object.Namespace), object.NamespaceRef(metav1.NamespaceSystem))
	if err != nil && !apierrors.IsForbidden(err) {
		return "", errors.Wrapf(err, "reading namespace %s, which identifies the cluster", metav1.NamespaceSystem)
	}
	if c.identity.known = true; err == nil && live != nil {
		c.identity.id = string(live.UID)
	}
	return c.identity.id, nil
}
