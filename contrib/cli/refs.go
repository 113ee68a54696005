package cli

import (
	"context"
	"strings"

	"github.com/pkg/errors"

	"github.com/davit/davit/kube"
)

// resolve reads objects as kubectl names them: KIND/NAME..., or KIND NAME...
func (s *session) resolve(ctx context.Context, args []string) ([]kube.Ref, error) {
	prefix := ""
	if len(args) > 1 && !strings.Contains(args[0], "/") {
		prefix, args = args[0]+"/", args[1:]
	}
	refs := make([]kube.Ref, len(args))
	for i, arg := range args {
		kind, name, _ := strings.Cut(prefix+arg, "/")
		if kind == "" || name == "" || strings.Contains(name, "/") {
			return nil, errors.Errorf("%q names no object: write KIND/NAME, as in deployment/web", prefix+arg)
		}
		var err error
		if refs[i], err = s.lookup(ctx, kind); err != nil {
			return nil, err
		}
		refs[i].Name = name
	}
	return refs, nil
}

// lookup returns a reference without a name: the kind, and the current namespace if the kind has namespaces.
func (s *session) lookup(ctx context.Context, kind string) (kube.Ref, error) {
	cluster, err := s.connect()
	if err != nil {
		return kube.Ref{}, err
	}
	resource, err := cluster.Lookup(ctx, kind)
	ref := kube.Ref{Group: resource.Group, Kind: resource.Kind}
	if err == nil && resource.Namespaced {
		ref.Namespace, err = s.currentNamespace()
	}
	return ref, err
}
