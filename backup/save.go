package backup

import (
	"cmp"
	"context"
	stderrors "errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

// Save stores what the selector selects, as it is at one point in time; Info.Consistent says whether the cluster
// allowed that. Objects are streamed, so memory does not grow with their size. Until Save succeeds, an earlier
// backup of that name stays as it was. With davit.WithDryRun it reads all and stores nothing.
//
// The files in claims are saved only with volume.WithData; otherwise a warning names the claims. If workloads that
// were stopped for that do not become ready again, the backup is stored, and its Info comes with the error.
func (b *Backup) Save(ctx context.Context, selector Selector, opts ...SaveOption) (info *Info, err error) {
	err = b.change(ctx, release.OperationSave, opt.With(b.settings, opts...), func(ctx context.Context, w *writer) error {
		if err := w.mayWrite(); err != nil {
			return err
		}
		if w.volumes.Copy != "" {
			if err := w.pin(ctx); err != nil {
				return err
			}
		}
		const tries = 3
		for try := 1; ; try++ {
			s := &saving{writer: w}
			err := s.run(ctx, selector, try == tries)
			if errors.Is(err, errMoved) {
				continue
			}
			if err != nil {
				return err
			}
			return s.withVolumes(ctx, func() error {
				s.next.Missing, s.next.Warnings = bound(s.next.Missing), bound(s.next.Warnings)
				if err := w.commit(ctx, s.next); err != nil {
					return err
				}
				info = s.next.info(b.key)
				for _, warning := range slices.Concat(info.Missing, info.Warnings) {
					w.Emit(ctx, release.Event{Type: release.EventWarning, Message: warning})
				}
				return nil
			})
		}
	})
	return info, err
}

// errMoved asks for another try, since a release's records no longer go with the objects that were read.
var errMoved = errors.New("a release changed during the save")

// saving is one try at a save.
type saving struct {
	*writer
	apis    *kube.APIs
	objects *sink
	// heads are the releases' states as they were copied.
	heads map[release.Key]record.Release

	mu         sync.Mutex
	next       state
	unreadable []error
	claims     []kube.Ref
	// runs are the copies of volumes that have left a trace on a selected object.
	runs map[release.Key]bool

	// pin is held by the first list until it has set version, the point in time that all others ask for.
	pin     sync.Mutex
	version string
}

func (s *saving) run(ctx context.Context, selector Selector, last bool) error {
	cluster := s.engine.API.Cluster
	var err error
	if s.apis, err = cluster.Discover(ctx); err != nil {
		return err
	}
	selection, err := union{selector}.Select(ctx, cluster)
	if err != nil {
		return err
	}
	s.heads, s.runs = map[release.Key]record.Release{}, map[release.Key]bool{}
	s.next.summary = summary{
		Created: time.Now().UTC().Truncate(time.Second), Description: s.Description, Annotations: s.Annotations,
		ServerVersion: s.apis.Version.GitVersion, Consistent: true,
	}
	listings, err := s.resolve(ctx, selection)
	if err != nil {
		return err
	}
	return s.assemble(ctx, &s.next, func(objects *sink) error {
		s.objects = objects
		if err := s.readAll(ctx, listings); err != nil {
			return err
		}
		if len(s.unreadable) > 0 && !s.AllowPartial {
			slices.SortFunc(s.unreadable, func(a, b error) int { return cmp.Compare(a.Error(), b.Error()) })
			return fmt.Errorf("%w: select less, or allow a partial backup:\n%w", ErrPartial, stderrors.Join(s.unreadable...))
		}
		s.review(ctx)
		return s.checkHeads(ctx, last)
	})
}

func (s *saving) warn(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if warning := fmt.Sprintf(format, args...); !slices.Contains(s.next.Warnings, warning) {
		s.next.Warnings = append(s.next.Warnings, warning)
	}
}

// tear notes that the backup is not of one point in time.
func (s *saving) tear(format string, args ...any) {
	s.warn("it is not of one point in time: "+format, args...)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.next.Consistent = false
}

// miss notes something that cannot be read.
func (s *saving) miss(what string, cause error) {
	err := errors.WithMessagef(cause, "%s cannot be read", what)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.next.Missing, err.Error()) {
		s.unreadable, s.next.Missing = append(s.unreadable, err), append(s.next.Missing, err.Error())
	}
}

func (s *saving) review(ctx context.Context) {
	if len(s.objects.index) == 0 && len(s.next.Releases) == 0 {
		s.warn("the selector matched nothing")
	}
	protects := slices.ContainsFunc(s.objects.index, func(ref kube.Ref) bool {
		return ref.Namespace == s.key.Namespace || ref == object.NamespaceRef(s.key.Namespace)
	})
	if protects && s.storedInCluster(ctx) {
		s.warn("it is stored in namespace %s, which it protects, and would be lost with it: store it elsewhere, or export it", s.key.Namespace)
	}
}

// storedInCluster reports whether the backup's head may be among its namespace's Secrets or ConfigMaps, whatever drivers
// were wrapped around those. Who may not list them cannot have stored it there, but any other failure leaves it open.
func (s *saving) storedInCluster(ctx context.Context) bool {
	typed := s.engine.API.Cluster.Typed()
	return slices.ContainsFunc([]storage.Driver{storage.Secrets(typed), storage.ConfigMaps(typed)}, func(driver storage.Driver) bool {
		names, err := record.Names(ctx, driver, record.KindBackup, s.key.Namespace)
		return slices.Contains(names, s.key.Name) || (err != nil && !apierrors.IsForbidden(err))
	})
}

func (s *saving) checkHeads(ctx context.Context, last bool) error {
	for key, copied := range s.heads {
		head, err := s.engine.Releases().Head(ctx, key)
		switch {
		case err != nil:
			return err
		case reflect.DeepEqual(head.State, copied):
		case last:
			s.tear("release %s kept changing", key)
		default:
			return errMoved
		}
	}
	return nil
}
