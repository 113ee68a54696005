package helm

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/davit/davit/contrib/internal/leaves"
	"github.com/davit/davit/manifest"
)

// steadyTestNames replaces the random text in the names of tests and their containers by one that follows from the
// release. Charts put it there since Helm 2 did not replace a test's pod, and every upgrade would record other tests.
func (o *output) steadyTestNames(made []string, in manifest.Input) {
	if len(made) == 0 || len(o.tests) == 0 {
		return
	}
	b := &manifest.Bundle{Stages: []manifest.Stage{{Objects: o.objects}}, Hooks: inOrder(o.hooks)}
	for _, test := range o.tests {
		b.Tests = append(b.Tests, test.Hook)
	}
	all, pairs := fieldsOf(b, in.Namespace), []string{}
	for _, f := range all {
		if !f.of.test || (f.path != "metadata.name" && !strings.HasSuffix(f.path, "].name")) {
			continue
		}
		for _, value := range made {
			const byChance = 4
			value = strings.ToLower(value)
			elsewhere := func(f *field) bool { return !f.of.test && strings.Contains(strings.ToLower(f.text), value) }
			if len(value) >= byChance && strings.Contains(f.text, value) && !slices.Contains(pairs, value) && !slices.ContainsFunc(all, elsewhere) {
				sum := fmt.Sprintf("t%x", sha256.Sum256(fmt.Appendf(nil, "%s/%s/%d", in.Namespace, in.Name, len(pairs))))
				pairs = append(pairs, value, sum[:min(len(sum), len(value))])
			}
		}
	}
	steady := strings.NewReplacer(pairs...).Replace
	for i, test := range o.tests {
		if len(pairs) > 0 {
			test.Object.Object, o.tests[i].name = leaves.Map(test.Object.Object, steady), steady(test.name)
		}
	}
}
