package backup

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/kube"
)

// UserFromAnnotation returns a function for [WithImpersonation] that takes the user from an annotation, and removes
// that. The value is a user's name, or JSON such as {"username":"ann","groups":["shop"]}, which may have "uid" and
// "extra" too. An object without the annotation is written as the client's own user.
//
// Whoever can write the annotation picks the user, so have admission set it. Users and groups that start with
// "system:", service accounts among them, are refused; system:authenticated, which everyone is in, is passed over.
func UserFromAnnotation(key string) func(*unstructured.Unstructured) (rest.ImpersonationConfig, error) {
	return func(obj *unstructured.Unstructured) (user rest.ImpersonationConfig, err error) {
		annotations := obj.GetAnnotations()
		value, has := annotations[key]
		if !has {
			return user, nil
		}
		if value = strings.TrimSpace(value); !strings.HasPrefix(value, "{") {
			user.UserName = value
		} else if err := json.Unmarshal([]byte(value), &user); err != nil {
			return rest.ImpersonationConfig{}, engine.Invalid("annotation %s is not the JSON of a user: %v", key, err)
		}
		if strings.TrimSpace(user.UserName) == "" {
			return rest.ImpersonationConfig{}, engine.Invalid("annotation %s names no user", key)
		}
		user.Groups = slices.DeleteFunc(user.Groups, func(group string) bool { return group == "system:authenticated" })
		for _, name := range append([]string{user.UserName}, user.Groups...) {
			// HTTP strips the space around a header's value.
			if strings.HasPrefix(strings.TrimSpace(name), "system:") {
				return rest.ImpersonationConfig{}, engine.Invalid("annotation %s names %q, and a system identity is never impersonated", key, name)
			}
		}
		if delete(annotations, key); len(annotations) == 0 {
			annotations = nil
		}
		obj.SetAnnotations(annotations)
		return user, nil
	}
}

// impersonator makes clients that act as other users, all over one set of connections.
type impersonator struct {
	config *rest.Config
	shared *http.Client
}

func newImpersonator(cluster *kube.Cluster) (*impersonator, error) {
	config := cluster.Config()
	if config == nil {
		return nil, engine.Invalid("impersonation needs a client that was made from a rest.Config")
	}
	// The inner transport leaves a request alone if it already names a user, so the config's own gives way.
	shared, err := rest.HTTPClientFor(config)
	return &impersonator{config: config, shared: shared}, errors.Wrap(err, "preparing to impersonate")
}

func (i *impersonator) as(user rest.ImpersonationConfig) (dynamic.Interface, error) {
	client := *i.shared
	if client.Transport == nil {
		client.Transport = http.DefaultTransport
	}
	client.Transport = transport.NewImpersonatingRoundTripper(transport.ImpersonationConfig(user), client.Transport)
	return dynamic.NewForConfigAndClient(i.config, &client)
}
