package object

import (
	"slices"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/kube"
)

// Webhook is an admission webhook, with the configuration that holds it and the Service that answers it.
type Webhook struct {
	Name            string
	Config, Service kube.Ref
	rules           []tree
}

// WebhooksOf returns the webhooks of a configuration with the contents t.
func WebhooksOf(config kube.Ref, t fields.Tree) (hooks []Webhook) {
	for _, w := range fields.Items(t, "webhooks") {
		hooks = append(hooks, Webhook{Name: fields.Text(w, "name"), Config: config, Service: serviceOf(fields.Map(w, "clientConfig")), rules: fields.Items(w, "rules")})
	}
	return hooks
}

func serviceOf(clientConfig tree) kube.Ref {
	if service := fields.Map(clientConfig, "service"); service != nil {
		return kube.Ref{Kind: Service, Namespace: fields.Text(service, "namespace"), Name: fields.Text(service, "name")}
	}
	return kube.Ref{}
}

// Intercepts reports whether the webhook may be called for a resource.
func (w Webhook) Intercepts(resource kube.Resource) bool {
	has := func(rule tree, field, want string) bool {
		return slices.ContainsFunc(fields.List(rule, field), func(v any) bool { return v == want || v == "*" || v == "*/*" })
	}
	return slices.ContainsFunc(w.rules, func(rule tree) bool {
		return has(rule, "apiGroups", resource.Group) && has(rule, "resources", resource.Resource)
	})
}

// Webhooks returns the rendering's webhooks.
func (r *Rendering) Webhooks() (hooks []Webhook) {
	for _, o := range r.Objects {
		if IsWebhookConfig(o.Ref) {
			hooks = append(hooks, WebhooksOf(o.Ref, o.Tree())...)
		}
	}
	return hooks
}
