package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/pkg/errors"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/wait"
)

// readyRule is one --ready flag.
type readyRule struct {
	text  string
	kind  schema.GroupKind
	check wait.Check
}

// readyRules are the values of --ready.
type readyRules []readyRule

func (*readyRules) Type() string { return "stringArray" }

func (r *readyRules) String() string {
	var texts []string
	for _, rule := range *r {
		texts = append(texts, rule.text)
	}
	return strings.Join(texts, " ")
}

func (r *readyRules) Set(text string) error {
	kind, rule, ok := strings.Cut(text, "=")
	if !ok || kind == "" || kind[0] == '.' || kind == "condition" || kind == "jsonpath" {
		return errors.New("use KIND=RULE, as in Certificate.cert-manager.io=condition=Ready")
	}
	check, err := wait.ParseCheck(rule)
	if err == nil {
		*r = append(*r, readyRule{text, schema.ParseGroupKind(kind), check})
	}
	return err
}

// withReadiness adds the flags that say what ready means. The options leave waiting on or off, as on says.
func (f *runFlags) withReadiness(on *bool) *runFlags {
	set, rules := f.cmd.Flags(), &readyRules{}
	set.Duration("settle", 5*time.Second, "how long a container with no readiness probe must stay up to count as ready; 0 for not at all")
	set.Var(rules, "ready", "`KIND=RULE` says when objects of a kind are ready: exists, condition=TYPE[=STATUS] or jsonpath={PATH}=VALUE")
	option := func() davit.DeployOption { return davit.WithWait(*on, readiness(f.cmd)...) }
	f.makers["settle"], f.makers["ready"] = option, option
	return f
}

func rulesOf(cmd *cobra.Command) readyRules {
	if flag := cmd.Flags().Lookup("ready"); flag != nil {
		if rules, ok := flag.Value.(*readyRules); ok {
			return *rules
		}
	}
	return nil
}

// readiness returns the options for the flags of withReadiness that were given.
func readiness(cmd *cobra.Command) (opts []wait.Option) {
	if settle, err := cmd.Flags().GetDuration("settle"); err == nil && cmd.Flags().Changed("settle") {
		opts = append(opts, wait.WithSettle(settle))
	}
	for _, rule := range rulesOf(cmd) {
		opts = append(opts, wait.WithCheck(rule.kind, rule.check))
	}
	return opts
}

// checkReadiness looks up the kinds of --ready, so that a misspelt one is refused and not passed over.
func (s *session) checkReadiness() error {
	if settle, _ := s.cmd.Flags().GetDuration("settle"); settle < 0 {
		return errors.Errorf("--settle is %s: it must not be negative", settle)
	}
	ctx, cancel := s.bounded()
	defer cancel()
	rules := rulesOf(s.cmd)
	for i := range rules {
		if err := s.resolveKind(ctx, &rules[i].kind); err != nil {
			return errors.WithMessagef(err, "--ready %s", rules[i].text)
		}
	}
	return nil
}

// resolveKind lets a kind pass that the cluster does not serve if it is written in full, since the run may bring its CRD.
func (s *session) resolveKind(ctx context.Context, kind *schema.GroupKind) error {
	found, err := s.lookup(ctx, kind.String())
	switch {
	case err == nil:
		*kind = found.GroupKind()
	case !errors.Is(err, kube.ErrNotServed):
		return err
	case !strings.Contains(kind.Group, ".") || !unicode.IsUpper(rune(kind.Kind[0])):
		return fmt.Errorf("%w; write one that is yet to be installed in full, as in Certificate.cert-manager.io", err)
	}
	return nil
}

// exemptionHint gives the flags for the kinds that a failed wait never got a status from, or nothing if there are none.
func exemptionHint(err error) string {
	var flags []string
	for _, status := range unready(err) {
		if strings.HasPrefix(status.Message, "no status yet") {
			flags = append(flags, "--ready "+status.Ref.GroupKind().String()+"=exists")
		}
	}
	if len(flags) == 0 {
		return ""
	}
	slices.Sort(flags)
	return "if no controller reports on such objects, add " + strings.Join(slices.Compact(flags), " ")
}
