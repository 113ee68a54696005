package storagetest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/storage"
)

const (
	rounds      = 12
	writers     = 4
	callsOfEach = 5
)

// everyRound runs f on many keys at once, because some stores make a writer that meets another wait for seconds.
func everyRound(f func(context.Context, *subject, int) error) func(context.Context, *subject) error {
	return func(ctx context.Context, s *subject) error {
		return first(together(rounds, func(round int) error { return f(ctx, s, round) })...)
	}
}

// together starts n calls of f at once, and returns their errors.
func together(n int, f func(int) error) []error {
	errs, start := make([]error, n), make(chan struct{})
	var group parallel.Group
	for i := range errs {
		group.Go(func() error {
			<-start
			errs[i] = f(i)
			return nil
		})
	}
	close(start)
	_ = group.Wait()
	return errs
}

// checkRaces has all writers make the same conditional call, with the same data. Only one may succeed.
func checkRaces(ctx context.Context, s *subject, round int) error {
	races := []string{"create", "replace", "delete"}
	return first(together(len(races), func(i int) error {
		err := s.race(ctx, races[i], s.key(races[i]+"-"+strconv.Itoa(round)))
		return errors.Wrapf(err, "a race to %s one entry", races[i])
	})...)
}

func (s *subject) race(ctx context.Context, what string, key storage.Key) (err error) {
	e := storage.Entry{Key: key, Data: []byte("same")}
	if what != "create" {
		if e, err = s.write(ctx, key, "same", ""); err != nil {
			return err
		}
	}
	if what == "delete" {
		return oneWinner(together(writers, func(int) error { return s.driver.Delete(ctx, key, e.Version) }), storage.ErrNotFound)
	}
	return oneWinner(together(writers, func(int) error {
		_, err := s.put(ctx, e)
		return err
	}), storage.ErrConflict)
}

func oneWinner(errs []error, loser error) error {
	won, unknown := 0, 0
	for _, err := range errs {
		switch {
		case err == nil:
			won++
		case errors.Is(err, storage.ErrUnavailable):
			unknown++
		case !errors.Is(err, loser):
			return fails("a loser", err, loser)
		}
	}
	if won > 1 || won+unknown == 0 || unknown == len(errs) {
		return errors.Errorf("%d of %d writers won", won, len(errs))
	}
	return nil
}

// checkLinearizability records a short history of mixed calls on one key, and looks for an order that explains it.
func checkLinearizability(ctx context.Context, s *subject, round int) error {
	key := s.key("entry-" + strconv.Itoa(round))
	var clock atomic.Int64
	calls := make([][]call, writers)
	if err := first(together(writers, func(writer int) error {
		random := rand.New(rand.NewPCG(uint64(round), uint64(writer)))
		known := storage.Entry{Key: key}
		for i := range callsOfEach {
			c := call{verb: verb(random.IntN(int(verbs))), start: clock.Add(1)}
			if err := s.perform(ctx, &c, &known, fmt.Sprintf("w%d-%d", writer, i)); err != nil {
				return err
			}
			c.end = clock.Add(1)
			calls[writer] = append(calls[writer], c)
		}
		return nil
	})...); err != nil {
		return err
	}
	if history := slices.Concat(calls...); !linearizable(history) {
		return errors.Errorf("no order of these calls explains their results: %v", history)
	}
	return nil
}

// perform makes the call c on the condition that the entry is as this writer last knew it, and notes the outcome.
func (s *subject) perform(ctx context.Context, c *call, known *storage.Entry, fresh string) error {
	if c.verb == verbDelete && known.Version == "" {
		c.verb = verbPut
	}
	next := storage.Entry{Key: known.Key}
	var err error
	switch c.verb {
	case verbGet:
		next, err = s.driver.Get(ctx, known.Key)
		c.value = string(next.Data)
	case verbPut:
		c.requires, c.value, next.Data = string(known.Data), fresh, []byte(fresh)
		next.Version, err = s.put(ctx, storage.Entry{Key: known.Key, Data: []byte(fresh), Version: known.Version})
	default:
		c.requires = string(known.Data)
		err = s.driver.Delete(ctx, known.Key, known.Version)
	}
	switch {
	case err == nil:
		c.outcome, *known = succeeded, next
	case errors.Is(err, storage.ErrNotFound):
		c.outcome, *known = notFound, storage.Entry{Key: known.Key}
	case errors.Is(err, storage.ErrConflict):
		c.outcome = conflict
	case errors.Is(err, storage.ErrUnavailable):
		c.outcome = unknown
	default:
		return err
	}
	return nil
}
