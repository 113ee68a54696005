package opt

import (
	"slices"
	"strings"
	"time"

	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/version"
	"github.com/davit/davit/release"
)

const (
	// maxMetadata bounds a revision's description, owner, labels and annotations, which all live in the head.
	maxMetadata = 16 << 10
	minLockTTL  = 100 * time.Millisecond
)

// Check refuses options that no call can work with.
func (s Settings) Check() error {
	size := len(s.Description) + len(s.Owner)
	for _, m := range []map[string]string{s.Labels, s.Annotations} {
		for k, v := range m {
			size += len(k) + len(v)
		}
	}
	problems := append(metavalidation.ValidateFieldManager(s.FieldManager, field.NewPath("field manager")), metavalidation.ValidateLabels(s.Labels, field.NewPath("labels"))...)
	switch {
	case s.NoClient:
		return errs.Invalid("the client is nil: make one with davit.New")
	case len(problems) > 0:
		return errs.Tag(release.ErrInvalid, problems.ToAggregate())
	case strings.TrimSpace(s.FieldManager) == "":
		return errs.Invalid("the field manager is empty")
	case s.Concurrency < 1:
		return errs.Invalid("the concurrency is %d: it must be at least 1", s.Concurrency)
	case s.MaxHistory < 0:
		return errs.Invalid("the history limit is %d: it must be positive, or 0 for no limit", s.MaxHistory)
	case s.LockTTL < minLockTTL:
		return errs.Invalid("the lock's term is %s: it must be at least %s", s.LockTTL, minLockTTL)
	case s.Timeout <= 0:
		return errs.Invalid("the timeout is %s: it must be positive", s.Timeout)
	case size > maxMetadata:
		return errs.Invalid("the description, owner, labels and annotations come to %d bytes, over the limit of %d", size, maxMetadata)
	case !slices.Contains([]string{"", "Background", "Foreground", "Orphan"}, s.Propagation):
		return errs.Invalid("the propagation policy is %q: use Background, Foreground or Orphan", s.Propagation)
	case s.Adoption != release.AdoptNone && s.Adoption != release.AdoptUnowned && s.Adoption != release.AdoptAll:
		return errs.Invalid("the adoption policy is %q: use none, unowned or all", s.Adoption)
	}
	for _, required := range s.RequiredVersions {
		if _, err := version.Parse(required); err != nil {
			return errs.Invalid("the required version %v", err)
		}
	}
	for _, kind := range s.DataLossKinds {
		if !slices.Contains(object.DataKinds(), kind) {
			return errs.Invalid("data loss is allowed for %q, which is not a kind that is kept: use %s", kind, strings.Join(object.DataKinds(), ", "))
		}
	}
	return nil
}
