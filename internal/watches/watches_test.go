package watches

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

func opening(w watch.Interface, err error) Opener {
	return func(context.Context, metav1.ListOptions) (watch.Interface, error) { return w, err }
}

func unexpected(metav1.Object, bool) error { return assert.AnError }

func TestSilentWatchIsResumedFromItsLastBookmark(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, options, began := watch.NewFake(), metav1.ListOptions{ResourceVersion: "1"}, time.Now()
		time.AfterFunc(time.Minute, func() {
			w.Action(watch.Bookmark, &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "7"}})
		})
		require.NoError(t, Read(t.Context(), opening(w, nil), &options, unexpected))
		assert.Equal(t, time.Minute+silence, time.Since(began))
		assert.Equal(t, "7", options.ResourceVersion)
		assert.True(t, w.IsStopped())

		require.NoError(t, Read(t.Context(), func(ctx context.Context, _ metav1.ListOptions) (watch.Interface, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}, &options, unexpected), "not even the headers come")
	})
}

func TestWhatCannotBeResumedIsListedAgain(t *testing.T) {
	ahead := apierrors.NewTimeoutError("too large", 1)
	ahead.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge}}
	expired := apierrors.NewResourceExpired("too old")
	for _, failure := range []*apierrors.StatusError{ahead, expired, apierrors.NewInternalError(assert.AnError)} {
		w := watch.NewFakeWithChanSize(1, false)
		w.Error(&failure.ErrStatus)
		assert.ErrorIs(t, Read(t.Context(), opening(w, nil), &metav1.ListOptions{}, unexpected), ErrBroken, failure)
	}
	for _, failure := range []error{ahead, expired} {
		assert.ErrorIs(t, Read(t.Context(), opening(nil, failure), &metav1.ListOptions{}, unexpected), ErrBroken, failure)
	}
}
