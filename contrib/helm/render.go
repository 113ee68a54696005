package helm

import (
	"bytes"
	"context"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/pkg/errors"
	"helm.sh/helm/v4/pkg/chart/common"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/engine"

	"github.com/davit/davit/contrib/internal/hide"
	"github.com/davit/davit/manifest"
)

const notesFile = "NOTES.txt"

func render(ctx context.Context, published *loaded, in manifest.Input, o options) (*manifest.Bundle, error) {
	meta := published.root.Metadata
	if meta.Type == "library" {
		return nil, invalid(errors.New("a library chart cannot be installed"))
	}
	given, err := forTemplates(in.Values)
	if err != nil {
		return nil, invalid(err)
	}
	var r resolver
	c, vals, err := r.resolve(published.root, given)
	if err != nil {
		return nil, invalid(err)
	}
	violations, err := published.schemas.violations(ctx, c, vals, nil, o.access)
	if err != nil {
		return nil, err
	}
	if len(violations) > 0 {
		return nil, invalid(errors.Errorf("the values do not fit the schema:\n  %s", strings.Join(violations, "\n  ")))
	}
	slices.Sort(r.warnings)
	out := output{warnings: r.warnings}
	if meta.Deprecated {
		out.warnings = append(out.warnings, "chart "+meta.Name+" is deprecated")
	}
	if err := out.addCRDs(c); err != nil {
		return nil, err
	}
	// Templates can change their values, so the record of them is taken first.
	final, err := plain(vals)
	if err != nil {
		return nil, invalid(err)
	}
	files, err := execute(ctx, c, vals, in, out.crds)
	if err != nil {
		return nil, err
	}

	notes := []string{files[path.Join(c.Name(), "templates", notesFile)]}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if !strings.HasSuffix(name, notesFile) {
			if err := out.addTemplate(name, files[name]); err != nil {
				return nil, err
			}
		} else if o.subNotes && strings.HasPrefix(name, c.Name()+"/charts/") {
			notes = append(notes, files[name])
		}
	}
	stages := out.stages(in.Namespace)
	return &manifest.Bundle{
		Info:     infoOf(meta, published.digest),
		Stages:   stages,
		Hooks:    out.sortedHooks(),
		Notes:    strings.Join(slices.DeleteFunc(notes, func(n string) bool { return n == "" }), "\n"),
		Values:   final,
		Warnings: out.warnings,
	}, nil
}

func infoOf(meta *chart.Metadata, digest string) manifest.Info {
	return manifest.Info{Name: meta.Name, Version: meta.Version, AppVersion: meta.AppVersion, Digest: digest}
}

// execute runs the templates and returns their output by path.
func execute(ctx context.Context, c *chart.Chart, vals table, in manifest.Input, crds []manifest.Object) (map[string]string, error) {
	caps, err := capabilities(in, crds)
	if err != nil {
		return nil, err
	}
	if want := c.Metadata.KubeVersion; want != "" && !meets(caps.KubeVersion.String(), want) {
		return nil, invalid(errors.Errorf("the chart needs Kubernetes %s, not %s", want, caps.KubeVersion.Version))
	}
	var e engine.Engine
	// The engine turns errors into text, and a cluster that fails must not look like a chart that is invalid.
	var lookupErr error
	if in.Cluster != nil {
		e.CustomTemplateFuncs = template.FuncMap{"lookup": func(apiVersion, kind, namespace, name string) (found table, _ error) {
			found, lookupErr = lookup(ctx, in.Cluster, apiVersion, kind, namespace, name)
			return found, lookupErr
		}}
	}
	files, err := e.RenderWithContext(ctx, c, common.Values{
		"Values":       common.Values(vals),
		"Capabilities": caps,
		"Release": table{
			"Name":      in.Name,
			"Namespace": in.Namespace,
			"Revision":  max(in.Revision, 1),
			"IsInstall": !in.IsUpgrade,
			"IsUpgrade": in.IsUpgrade,
			// Charts put this in selectors, which cannot change.
			"Service": "Helm",
		},
	})
	if lookupErr != nil {
		return nil, lookupErr
	}
	if err != nil {
		return nil, invalid(errors.New(withoutValues(err.Error(), c, in.Values)))
	}
	return files, nil
}

// withoutValues hides the text that tpl was given and the user's strings, both of which the engine's errors quote.
func withoutValues(message string, c *chart.Chart, given manifest.Values) string {
	message = regexp.MustCompile(`(tpl function execution for|cannot parse template) "(\\.|[^"\\])*"`).
		ReplaceAllString(message, `$1 "`+hide.Mask+`"`)
	given, _ = plain(given) // it has passed once
	secrets := slices.DeleteFunc(hide.Strings(given), func(text string) bool { return mentions(c, text) })
	return hide.Texts(message, secrets, strconv.Quote)
}

// mentions reports whether text is in a template or its path, so that it is no secret and may be part of the message.
func mentions(c *chart.Chart, text string) bool {
	return slices.ContainsFunc(c.Templates, func(f *common.File) bool {
		return strings.Contains(path.Join(c.ChartFullPath(), f.Name), text) || bytes.Contains(f.Data, []byte(text))
	}) || slices.ContainsFunc(c.Dependencies(), func(sub *chart.Chart) bool { return mentions(sub, text) })
}
