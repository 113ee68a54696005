// Package version judges the step from one version of a source to another.
package version

import (
	"slices"
	"strings"

	"github.com/pkg/errors"
	utilversion "k8s.io/apimachinery/pkg/util/version"
)

// Version is a semantic version, or one of its first one or two numbers.
type Version struct {
	*utilversion.Version
	text string
	// numbers counts those that were written.
	numbers int
}

// Parse reads a version such as "1.2.3", "v2.0.0-rc.1", "1.2" or "2".
func Parse(text string) (Version, error) {
	text = strings.TrimSpace(text)
	end := strings.IndexAny(text+"-", "-+")
	numbers := min(strings.Count(text[:end], ".")+1, 3)
	v, err := utilversion.ParseSemantic(text[:end] + strings.Repeat(".0", 3-numbers) + text[end:])
	if err != nil {
		return Version{}, errors.Errorf("%.100q is not a semantic version, such as 1.2.3", text)
	}
	if v.PreRelease() != "" {
		numbers = 3
	}
	return Version{Version: v, text: text, numbers: numbers}, nil
}

// compare orders v and a required version, of which a short one stands for all releases that begin so.
func (v Version) compare(required Version) int {
	switch n := required.numbers; {
	case v.LessThan(required.Version):
		return -1
	case v.GreaterThan(required.Version) && (n == 3 || !slices.Equal(v.Components()[:n], required.Components()[:n])):
		return 1
	}
	return 0
}

// CheckStep refuses a step past a required version, and if asked one downwards. It refuses too if it cannot tell.
func CheckStep(installed, wanted string, noDowngrade bool, required []string) error {
	if wanted == "" {
		return errors.New("the source states no version, so it cannot be held against the installed one")
	} else if installed == wanted {
		return nil
	}
	to, err := Parse(wanted)
	if err != nil {
		return errors.WithMessage(err, "the source's version cannot be compared")
	}
	from, err := Parse(installed)
	if err != nil {
		return errors.WithMessage(err, "the installed version cannot be compared, so upgrade once without the check")
	}
	if noDowngrade && to.LessThan(from.Version) {
		return errors.Errorf("version %s is lower than the installed %s: roll back, or allow the downgrade", wanted, installed)
	}
	var skipped []Version
	for _, text := range required {
		stop, err := Parse(text)
		if err != nil {
			return err
		}
		if from.compare(stop) < 0 && to.compare(stop) > 0 {
			skipped = append(skipped, stop)
		}
	}
	if len(skipped) == 0 {
		return nil
	}
	first := slices.MinFunc(skipped, func(a, b Version) int { return a.compare(Version{Version: b.Version, numbers: 3}) })
	return errors.Errorf("going from version %s to %s would skip %s, which is required: upgrade to that first", installed, wanted, first.text)
}
