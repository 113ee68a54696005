package engine

import (
	"context"
	stderrors "errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// webhook is one of the release's own admission webhooks.
type webhook struct {
	name            string
	config, service kube.Ref
	rules           []tree
}

func webhooksOf(config kube.Ref, t tree) (hooks []webhook) {
	for _, w := range items(t, "webhooks") {
		hooks = append(hooks, webhook{name: text(w, "name"), config: config, service: serviceOf(at(w, "clientConfig")), rules: items(w, "rules")})
	}
	return hooks
}

func serviceOf(clientConfig tree) kube.Ref {
	if service := at(clientConfig, "service"); service != nil {
		return kube.Ref{Kind: kindService, Namespace: text(service, "namespace"), Name: text(service, "name")}
	}
	return kube.Ref{}
}

func (w webhook) intercepts(resource kube.Resource) bool {
	has := func(rule tree, field, want string) bool {
		return slices.ContainsFunc(list(rule, field), func(v any) bool { return v == want || v == "*" || v == "*/*" })
	}
	return slices.ContainsFunc(w.rules, func(rule tree) bool {
		return has(rule, "apiGroups", resource.Group) && has(rule, "resources", resource.Resource)
	})
}

func (p *plan) wantedWebhooks() (hooks []webhook) {
	for _, o := range p.objects {
		if isWebhookConfig(o.ref) {
			hooks = append(hooks, webhooksOf(o.ref, o.tree())...)
		}
	}
	return hooks
}

// webhookCache holds the wanted webhooks and the live ones, which are read only when one has got in the way.
type webhookCache struct {
	once  sync.Once
	hooks []webhook
}

func (r *run) ownWebhooks(ctx context.Context, p *plan) []webhook {
	p.webhooks.once.Do(func() {
		p.webhooks.hooks = p.wantedWebhooks()
		for ref := range p.steps {
			if isWebhookConfig(ref) {
				live, _ := r.getWhole(ctx, ref, "") // then its refusals are taken at their word
				p.webhooks.hooks = append(p.webhooks.hooks, webhooksOf(ref, live)...)
			}
		}
	})
	return p.webhooks.hooks
}

// backers returns the wanted workloads whose pods a wanted Service selects.
func (p *plan) backers(service kube.Ref) []*step {
	s := p.steps[service]
	if s == nil || s.want == nil {
		return nil
	}
	return filter(p.wanted, func(w *step) bool { return rolls(w.Ref) && selects(s.want, w.want) })
}

// blockage says how one of the release's own webhooks stands in the way of a request.
type blockage int

const (
	notBlocked blockage = iota
	// unanswered lasts until the webhook's workload is ready.
	unanswered
	// outdated is a denial by a webhook that this run changes.
	outdated
)

func (r *run) blocker(ctx context.Context, p *plan, err error) blockage {
	if err == nil || !strings.Contains(err.Error(), "webhook") {
		return notBlocked
	}
	message := err.Error()
	for gk := range p.crds {
		if conversionFailed(err) && strings.Contains(message, gk.Group+"/") && strings.Contains(message, "Kind="+gk.Kind+" ") {
			return unanswered
		}
	}
	for _, w := range r.ownWebhooks(ctx, p) {
		if strings.Contains(message, `failed calling webhook "`+w.name+`"`) {
			return unanswered
		}
		if strings.Contains(message, `admission webhook "`+w.name+`" denied`) &&
			(p.arrivals[w.config] || slices.ContainsFunc(p.backers(w.service), func(s *step) bool { return p.arrivals[s.Ref] })) {
			return outdated
		}
	}
	return notBlocked
}

// awaitWebhooks waits for the workloads of the release's webhooks that the custom resources will go through.
func (r *run) awaitWebhooks(ctx context.Context, p *plan, resources []*step) error {
	if !r.Wait || len(resources) == 0 {
		return nil
	}
	services, hooks := refSet{}, p.wantedWebhooks()
	for _, s := range resources {
		if def := p.crds[s.Ref.GroupKind()]; def != nil {
			services[def.converter] = true
		}
		for _, w := range hooks {
			services[w.service] = services[w.service] || w.intercepts(s.resource)
		}
	}
	var workloads []*step
	for service, needed := range services {
		if needed {
			workloads = append(workloads, filter(p.backers(service), func(s *step) bool { return !s.pending() && !slices.Contains(workloads, s) })...)
		}
	}
	return r.awaitReady(ctx, p, workloads)
}

// setAside calls do for each step, and returns those that one of the release's own webhooks stood in the way of.
func (r *run) setAside(ctx context.Context, p *plan, steps []*step, do func(*step) error) (blocked []*step, err error) {
	var mu sync.Mutex
	err = Each(ctx, r.Engine, steps, func(s *step) error {
		err := do(s)
		if r.blocker(ctx, p, err) == notBlocked {
			return s.fail(err)
		}
		mu.Lock()
		defer mu.Unlock()
		blocked = append(blocked, s)
		return nil
	})
	return blocked, err
}

// unblock brings the release's webhook configurations to their wanted state ahead of their turn, and then
// insists on the blocked steps. This is how the upgrade that mends a broken fail-closed webhook gets through.
func (r *run) unblock(ctx context.Context, p *plan, blocked []*step, do func(*step) error) error {
	if len(blocked) == 0 {
		return nil
	}
	configs := filter(p.changes(), func(s *step) bool { return isWebhookConfig(s.Ref) && s.pending() })
	failures := []error{Each(ctx, r.Engine, configs, func(s *step) error {
		if s.Action == release.ActionDelete {
			return s.fail(r.prune(ctx, s))
		}
		return s.fail(r.apply(ctx, p, s))
	})}
	for tier := range TierCount {
		if err := stderrors.Join(failures...); err != nil {
			return err
		}
		if tier == TierCustom && blocked[0].Action != release.ActionDelete {
			failures = append(failures, r.awaitWebhooks(ctx, p, inTier(blocked, tier)))
		}
		began := time.Now()
		again := func(err error) bool {
			b := r.blocker(ctx, p, err)
			return b == unanswered || (b == outdated && time.Since(began) < settleTime)
		}
		failures = append(failures, Each(ctx, r.Engine, inTier(blocked, tier), func(s *step) error {
			return s.fail(retry.While(ctx, again, func() error { return do(s) }))
		}))
	}
	return stderrors.Join(failures...)
}

// pastOwnWebhooks calls do for each step, and gets those that the release's own webhooks block through.
func (r *run) pastOwnWebhooks(ctx context.Context, p *plan, steps []*step, do func(*step) error) error {
	blocked, err := r.setAside(ctx, p, steps, do)
	return stderrors.Join(err, r.unblock(ctx, p, blocked, do))
}
