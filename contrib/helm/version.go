package helm

import (
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"github.com/pkg/errors"
)

// pick returns the wanted version if it is there as written, or else the newest that meets it as a constraint.
func (o options) pick(versions []string) (string, error) {
	if o.version != "" && slices.Contains(versions, o.version) {
		return o.version, nil
	}
	wanted := o.version
	if wanted == "" {
		wanted = "*"
	}
	constraint, err := semver.NewConstraint(wanted)
	if err != nil {
		return "", invalid(errors.Errorf("%q is neither a version of the chart nor a constraint such as ^1.2", wanted))
	}
	constraint.IncludePrerelease = o.prereleases

	var known []*semver.Version
	for _, text := range versions {
		if v, err := semver.NewVersion(text); err == nil {
			known = append(known, v)
		}
	}
	slices.SortStableFunc(known, func(a, b *semver.Version) int { return b.Compare(a) })
	if i := slices.IndexFunc(known, constraint.Check); i >= 0 {
		return known[i].Original(), nil
	}
	if len(known) == 0 {
		return "", errors.New("no version is published")
	}
	var newest []string
	for _, v := range known[:min(len(known), 5)] {
		newest = append(newest, v.Original())
	}
	hint := ""
	if constraint.IncludePrerelease = true; slices.ContainsFunc(known, constraint.Check) {
		hint = "; a pre-release does, but they count only on request"
	}
	return "", errors.Errorf("no version meets %q (found %s)%s", wanted, strings.Join(newest, ", "), hint)
}

// check holds a chart that was not chosen by version to the version that the caller asked for.
func (o options) check(chart *loaded, err error) (*loaded, error) {
	if err != nil || o.version == "" {
		return chart, err
	}
	if _, err := o.pick([]string{chart.root.Metadata.Version}); err != nil {
		return nil, invalid(err)
	}
	return chart, nil
}

// meets reports whether version is within constraint. As in Helm, it is not if either is malformed.
func meets(version, constraint string) bool {
	v, err := semver.NewVersion(version)
	if err != nil {
		return false
	}
	c, err := semver.NewConstraint(constraint)
	return err == nil && c.Check(v)
}
