package engine

import (
	"slices"
	"strings"
	"time"

	"github.com/pkg/errors"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/release"
)

const (
	maxNameLength = 53
	// maxMetadata bounds a revision's description, owner, labels and annotations, which all live in the head.
	maxMetadata = 16 << 10
	minLockTTL  = 100 * time.Millisecond
)

// Invalid returns an error that matches release.ErrInvalid.
func Invalid(format string, args ...any) error {
	return Tag(release.ErrInvalid, errors.Errorf(format, args...))
}

// CheckKey refuses a name or namespace that cannot be a release's or a backup's. The rule for names is Helm's.
func CheckKey(kind string, key release.Key) error {
	if len(key.Name) > maxNameLength || len(validation.IsDNS1123Subdomain(key.Name)) > 0 {
		return Invalid("%q is not a valid %s name: use up to %d lower-case letters, digits, dashes and dots, "+
			"with a letter or digit at each end and on both sides of a dot",
			key.Name, kind, maxNameLength)
	}
	if len(validation.IsDNS1123Label(key.Namespace)) > 0 {
		return Invalid("%s %s: %q is not a valid namespace: use 1 to 63 lower-case letters, digits and dashes", kind, key.Name, key.Namespace)
	}
	return nil
}

func checkClient(s *opt.Settings) error {
	if problems := metavalidation.ValidateFieldManager(s.FieldManager, field.NewPath("field manager")); len(problems) > 0 {
		return Tag(release.ErrInvalid, problems.ToAggregate())
	}
	switch {
	case strings.TrimSpace(s.FieldManager) == "":
		return Invalid("the field manager is empty")
	case s.Concurrency < 1:
		return Invalid("the concurrency is %d: it must be at least 1", s.Concurrency)
	case s.MaxHistory < 0:
		return Invalid("the history limit is %d: it must be positive, or 0 for no limit", s.MaxHistory)
	case s.LockTTL < minLockTTL:
		return Invalid("the lock's term is %s: it must be at least %s", s.LockTTL, minLockTTL)
	}
	return CheckSettings(s)
}

// CheckSettings refuses options that no run can work with.
func CheckSettings(s *opt.Settings) error {
	size := len(s.Description) + len(s.Owner)
	for _, m := range []map[string]string{s.Labels, s.Annotations} {
		for k, v := range m {
			size += len(k) + len(v)
		}
	}
	switch {
	case s.NoClient:
		return Invalid("the client is nil: make one with davit.New")
	case s.Timeout <= 0:
		return Invalid("the timeout is %s: it must be positive", s.Timeout)
	case size > maxMetadata:
		return Invalid("the description, owner, labels and annotations come to %d bytes, over the limit of %d", size, maxMetadata)
	case !slices.Contains([]string{"", "Background", "Foreground", "Orphan"}, s.Propagation):
		return Invalid("the propagation policy is %q: use Background, Foreground or Orphan", s.Propagation)
	case s.Adoption != release.AdoptNone && s.Adoption != release.AdoptUnowned && s.Adoption != release.AdoptAll:
		return Invalid("the adoption policy is %q: use none, unowned or all", s.Adoption)
	}
	for _, kind := range s.DataLossKinds {
		if !bearsData(kind) {
			return Invalid("data loss is allowed for %q, which is not a kind that is kept: use %s", kind, strings.Join(dataKinds(), ", "))
		}
	}
	if problems := metavalidation.ValidateLabels(s.Labels, field.NewPath("labels")); len(problems) > 0 {
		return Tag(release.ErrInvalid, problems.ToAggregate())
	}
	return nil
}
