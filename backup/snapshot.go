package backup

import (
	"cmp"
	"context"
	"slices"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	selectors "k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

const (
	// listsAtOnce, and pages that start small and then aim at pageBytes, bound the memory of a save.
	listsAtOnce = 6
	firstPage   = 32
	largestPage = 500
	pageBytes   = 1 << 20
	// aggregatedTries bounds the requests to an API server that is not the cluster's own, and may be down for good.
	aggregatedTries = 4
)

// errNoSnapshot means that the server cannot show a kind as it was at the save's point in time.
var errNoSnapshot = errors.New("the server cannot show it as it was")

// readAll goes tier by tier, so that a restore reads the backup from front to back.
func (s *saving) readAll(ctx context.Context, listings []listing) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	slots := make(chan struct{}, listsAtOnce)
	for tier := range object.TierCount {
		batch := slices.DeleteFunc(slices.Clone(listings), func(l listing) bool { return object.TierOf(l.ref("")) != tier })
		_ = parallel.Each(ctx, s.engine.API.Limit(), batch, func(l listing) error {
			slots <- struct{}{}
			defer func() { <-slots }()
			if err := s.read(ctx, l); err != nil {
				stop(err)
			}
			return nil
		}) // the first failure is the context's cause
	}
	return context.Cause(ctx)
}

// pager reads one listing.
type pager struct {
	*saving
	listing
	client     dynamic.ResourceInterface
	aggregated bool
	// loose is set once the listing is read as it is now, and not at the save's point in time.
	loose bool
	// wanted are the names not yet found, or nil if the listing takes any.
	wanted sets.Set[string]
}

// read returns an error only if the save cannot go on.
func (s *saving) read(ctx context.Context, l listing) error {
	stored, aggregated := s.engine.API.AsStored(ctx, l.resource)
	p := &pager{
		saving: s, listing: l, client: s.engine.API.Cluster.Dynamic().Resource(stored.GroupVersionResource).Namespace(l.namespace),
		// Events often have an etcd of their own. They are never restored, so their time does not matter.
		aggregated: aggregated, loose: aggregated || isEvent(l.resource.GroupKind()),
	}
	var err error
	if l.names == nil {
		err = p.list(ctx, metav1.ListOptions{LabelSelector: l.labels})
	} else {
		err = p.readNamed(ctx)
	}
	var refusal apierrors.APIStatus
	switch {
	case ctx.Err() != nil:
		return cmp.Or(err, context.Cause(ctx))
	case errors.As(err, &storeError{}):
		return err
	case s.engine.API.KindGone(ctx, l.resource, err), l.optional && apierrors.IsForbidden(err):
		return nil
	case errors.As(err, &refusal) || apiserver.RefusalOf(err).Answered || errors.Is(err, errDown):
		s.miss(l.String(), err)
		return nil
	}
	return errors.WithMessagef(err, "reading %s", l)
}

// storeError is a failure to store an object. It may come from the API server too, but is not about reading.
type storeError struct{ error }

func (e storeError) Unwrap() error { return e.error }

func (p *pager) readNamed(ctx context.Context) error {
	p.wanted = sets.New(p.names...)
	if len(p.names) > apiserver.FewObjects || (len(p.names) > 1 && p.labels != "") {
		err := p.list(ctx, metav1.ListOptions{LabelSelector: p.labels})
		if err != nil && !apierrors.IsForbidden(err) {
			return err
		}
		if err == nil && p.labels == "" {
			p.noteAbsent()
			return nil
		}
	}
	for _, name := range sets.List(p.wanted) {
		err := p.list(ctx, metav1.ListOptions{FieldSelector: selectors.OneTermEqualSelector("metadata.name", name).String()})
		if apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err) {
			err = p.get(ctx, name)
		}
		if err != nil {
			return err
		}
	}
	p.noteAbsent()
	return nil
}

func (p *pager) noteAbsent() {
	for name := range p.wanted {
		if p.expected {
			p.warn("%s does not exist", p.ref(name))
		}
	}
}

// get is for a caller who may not list.
func (p *pager) get(ctx context.Context, name string) error {
	obj, err := apiserver.Call(ctx, p.engine.API, func() (*unstructured.Unstructured, error) { return p.client.Get(ctx, name, metav1.GetOptions{}) })
	if retry.Absent(err) {
		return nil
	} else if err != nil {
		return err
	}
	p.pin.Lock()
	version := p.version
	p.pin.Unlock()
	// Resource versions are decimal numbers, so one that is no higher shows that nothing has changed since.
	own := obj.GetResourceVersion()
	if !p.optional && cmp.Or(cmp.Compare(len(own), len(version)), cmp.Compare(own, version)) > 0 {
		p.tear("%s cannot be listed", p.listing)
	}
	_, err = p.take(ctx, obj)
	return err
}

func (p *pager) list(ctx context.Context, options metav1.ListOptions) error {
	options.Limit = firstPage
	for restarts := 0; ; {
		page, err := p.page(ctx, options)
		if gone := apierrors.IsResourceExpired(err) || apierrors.IsGone(err) || errors.Is(err, errNoSnapshot); gone && restarts < 3 {
			// The server may offer to go on from here as things are now. If not, what was read is passed over.
			var status apierrors.APIStatus
			if options.Continue = ""; errors.As(err, &status) {
				options.Continue = status.Status().Continue
			}
			if !isEvent(p.resource.GroupKind()) {
				p.tear("the server could not show %s as they were", p.listing)
			}
			p.loose, restarts = true, restarts+1
			continue
		} else if err != nil {
			return err
		}
		if p.aggregated && len(page.Items) > 0 {
			p.tear("%s have an API server of their own", p.listing)
		}
		size := 1
		for i := range page.Items {
			n, err := p.take(ctx, &page.Items[i])
			if err != nil {
				return err
			}
			size += n
		}
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return nil
		}
		options.Limit = int64(min(max(pageBytes*len(page.Items)/size, firstPage/4), largestPage))
	}
}

// page asks for the save's point in time, which the first page of all sets.
func (p *pager) page(ctx context.Context, options metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	if p.loose || options.Continue != "" {
		return p.request(ctx, options)
	}
	p.pin.Lock()
	if p.version == "" {
		defer p.pin.Unlock()
		page, err := p.request(ctx, options)
		if err == nil {
			p.version = page.GetResourceVersion()
		}
		return page, err
	}
	options.ResourceVersion, options.ResourceVersionMatch = p.version, metav1.ResourceVersionMatchExact
	p.pin.Unlock()
	return p.request(ctx, options)
}

func (p *pager) request(ctx context.Context, options metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	tries := 0
	return apiserver.Call(ctx, p.engine.API, func() (*unstructured.UnstructuredList, error) {
		page, err := p.client.List(ctx, options)
		// Both of these look like passing failures, and would be tried until the timeout.
		switch tries++; {
		case options.ResourceVersion != "" && apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge):
			return nil, errNoSnapshot
		case p.aggregated && tries >= aggregatedTries && retry.Transient(err):
			return nil, errDown
		}
		return page, err
	})
}

// take adds an object to the backup if it belongs there, and returns about how much memory it took.
func (p *pager) take(ctx context.Context, obj *unstructured.Unstructured) (int, error) {
	ref, size := kube.RefOf(obj), shapeOf(obj.Object).size()
	if p.wanted != nil && !p.wanted.Has(ref.Name) {
		return size, nil
	}
	delete(p.wanted, ref.Name)
	_, isRecord := fields.Map(obj.Object, "metadata", "labels")[storage.BucketLabel]
	if (isRecord && object.Is(ref, object.Secret, object.ConfigMap)) || (p.keep != nil && !p.keep(obj)) || !p.unhold(obj) {
		return size, nil
	}
	added, err := p.objects.add(obj)
	if err != nil {
		return 0, storeError{err}
	}
	if added {
		p.noteClaim(obj)
		p.Emit(ctx, release.Event{Type: release.EventObject, Ref: ref, Action: release.ActionSave})
	}
	return size, nil
}
