// Package storagetest checks that a [storage.Driver] keeps the contract that davit relies on.
//
//	func TestDriver(t *testing.T) {
//		storagetest.Run(t, newDriver(t))
//	}
//
// The checks write only to buckets with random names and delete what they wrote, so the store need not be empty.
package storagetest

import (
	"context"
	"crypto/rand"
	stderrors "errors"
	"strings"
	"testing"

	"github.com/pkg/errors"

	"github.com/davit/davit/storage"
)

// Option adapts the checks to a driver.
type Option func(*options)

type options struct {
	namespace, otherNamespace string
	listSize                  int
	damages                   []func(context.Context, storage.Key) error
}

// WithNamespaces names the two namespaces that the checks use, for a driver that needs them to exist.
// The defaults are storagetest-a and storagetest-b.
func WithNamespaces(first, second string) Option {
	return func(o *options) { o.namespace, o.otherNamespace = first, second }
}

// WithListSize sets how many entries the check of paging writes. It should be more than the store returns
// in one page. The default is 1,010.
func WithListSize(entries int) Option {
	return func(o *options) { o.listSize = entries }
}

// Run checks d, with one subtest for each part of the contract.
func Run(t *testing.T, d storage.Driver, opts ...Option) {
	t.Helper()
	for _, c := range checks(opts) {
		t.Run(c.name, func(t *testing.T) {
			if err := c.run(t.Context(), d, opts); err != nil {
				t.Error(err)
			}
		})
	}
}

// Check is [Run] outside a test. Its error has a line for each part that failed, which starts with the part's name.
func Check(ctx context.Context, d storage.Driver, opts ...Option) error {
	var failures []error
	for _, c := range checks(opts) {
		failures = append(failures, errors.Wrap(c.run(ctx, d, opts), c.name))
	}
	return stderrors.Join(failures...)
}

type check struct {
	name string
	body func(context.Context, *subject) error
}

func settle(opts []Option) options {
	o := options{namespace: "storagetest-a", otherNamespace: "storagetest-b", listSize: 1010}
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

func checks(opts []Option) []check {
	all := []check{
		{"create", checkCreate},
		{"replace", checkReplace},
		{"delete", checkDelete},
		{"versions", checkVersions},
		{"sizes", checkSizes},
		{"aliasing", checkAliasing},
		{"keys", checkKeys},
		{"invalid-keys", checkInvalidKeys},
		{"list", checkList},
		{"paging", checkPaging},
		{"cancellation", checkCancellation},
		{"races", everyRound(checkRaces)},
		{"linearizability", everyRound(checkLinearizability)},
	}
	if len(settle(opts).damages) > 0 {
		all = append(all, check{"damage", checkDamage})
	}
	return all
}

func (c check) run(ctx context.Context, d storage.Driver, opts []Option) error {
	s := &subject{
		options: settle(opts),
		driver:  d,
		bucket:  "storagetest." + strings.ToLower(rand.Text()[:12]),
		written: map[storage.Key]bool{},
	}
	if s.namespace == s.otherNamespace || s.listSize < 1 {
		return errors.New("the checks need two different namespaces and a list size of at least 1")
	}
	err := c.body(ctx, s)
	if cleanErr := s.clean(ctx); err == nil {
		return cleanErr
	}
	return err
}
