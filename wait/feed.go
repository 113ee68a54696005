package wait

import (
	"context"
	"slices"
	"time"

	"github.com/pkg/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/internal/watches"
)

const (
	pageSize   = 500
	inFlight   = 16
	firstPause = 20 * time.Millisecond
	maxPause   = 2 * time.Second
)

// errDone is how a feed's handler says that it has seen enough.
var errDone = errors.New("done")

// feed tells a handler the state of some objects, and then each change, by whatever means the caller's rights allow.
type feed struct {
	source
	labels, fields string
	// keep picks the objects of a list that are worth their memory. Nil keeps all.
	keep func(metav1.Object) bool
	// names returns the objects to get one by one where listing is forbidden. It is nil if they are not known.
	names func() []string

	noList, noWatch bool
}

// change is either a snapshot, or one object that changed or was deleted.
type change struct {
	objects  []metav1.Object
	snapshot bool
	deleted  bool
	// asked is set if the snapshot covers only these names.
	asked []string
}

// run ends with the handler's error, nil for errDone, or with a lasting error of its own.
func (f *feed) run(ctx context.Context, handle func(change) error) error {
	var pause backoff
	for {
		c, version, err := f.read(ctx)
		if err == nil {
			err = handle(c)
		}
		if err == nil && !f.noList && !f.noWatch {
			err = f.follow(ctx, version, handle)
		}
		switch {
		case errors.Is(err, errDone):
			return nil
		case err != nil && !errors.Is(err, watches.ErrBroken) && !watches.Expired(err):
			return err
		}
		if err := pause.sleep(ctx); err != nil {
			return err
		}
	}
}

func (f *feed) read(ctx context.Context) (c change, version string, err error) {
	if !f.noList {
		c, version, err = f.readList(ctx)
		if f.noList = watches.Refused(err) && f.names != nil; !f.noList {
			return c, version, err
		}
	}
	c = change{snapshot: true, asked: f.names()}
	c.objects, err = f.readEach(ctx, c.asked)
	return c, "", err
}

func (f *feed) readList(ctx context.Context) (change, string, error) {
	c := change{snapshot: true}
	o := metav1.ListOptions{LabelSelector: f.labels, FieldSelector: f.fields}
	if f.labels == "" {
		o.Limit = pageSize
	}
	for {
		objs, page, err := f.list(ctx, o)
		if err != nil {
			return c, "", err
		}
		for _, obj := range objs {
			if f.keep == nil || f.keep(obj) {
				c.objects = append(c.objects, obj)
			}
		}
		if o.Continue = page.GetContinue(); o.Continue == "" {
			return c, page.GetResourceVersion(), nil
		}
	}
}

// readEach returns those of the named objects that exist.
func (f *feed) readEach(ctx context.Context, names []string) ([]metav1.Object, error) {
	objs := make([]metav1.Object, len(names))
	g, ctx := parallel.WithContext(ctx)
	g.SetLimit(inFlight)
	for i, name := range names {
		g.Go(func() (err error) {
			if objs[i], err = f.get(ctx, name); retry.Absent(err) {
				return nil
			}
			return err
		})
	}
	err := g.Wait()
	return slices.DeleteFunc(objs, func(o metav1.Object) bool { return o == nil }), err
}

// follow passes on the changes after version, and resumes watches that are cut. It never returns nil.
func (f *feed) follow(ctx context.Context, version string, handle func(change) error) error {
	options := metav1.ListOptions{LabelSelector: f.labels, FieldSelector: f.fields, ResourceVersion: version}
	var pause backoff
	for {
		before, handled := options.ResourceVersion, false
		err := watches.Read(ctx, f.watch, &options, func(obj metav1.Object, deleted bool) error {
			handled = true
			return handle(change{objects: []metav1.Object{obj}, deleted: deleted})
		})
		if f.noWatch = !handled && watches.Refused(err); f.noWatch {
			return watches.ErrBroken
		} else if err != nil {
			return err
		}
		if options.ResourceVersion != before {
			pause = backoff{}
		}
		if err := pause.sleep(ctx); err != nil {
			return err
		}
	}
}

// named returns the field selector of one object.
func named(name string) string { return fields.OneTermEqualSelector("metadata.name", name).String() }

// backoff is a pause that grows by half each time.
type backoff struct{ last time.Duration }

func (b *backoff) sleep(ctx context.Context) error {
	b.last = min(max(b.last+b.last/2, firstPause), maxPause)
	return retry.Sleep(ctx, b.last)
}
