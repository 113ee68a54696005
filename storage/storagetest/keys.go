package storagetest

import (
	"context"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/pkg/errors"

	"github.com/davit/davit/storage"
)

// oddTexts mean something in a path, a URL, a selector or SQL, or fall together if a driver folds, trims,
// cleans, unescapes or cuts them.
func oddTexts() []string {
	// Random letters, since a database may compress a long key until it fits.
	random, letters := rand.New(rand.NewPCG(1, 1)), make([]byte, 4000)
	for i := range letters {
		letters[i] = byte('a' + random.IntN(26))
	}
	long := string(letters)
	return []string{
		"a", "A", "a ", "a.", "a.b", "a-b", "a_b", "a/b", "a//b", "a/", "a%2Fb", `a\b`, "a b", "a+b",
		".", "..", "../../up", "/", ".lock", "con", "nul.txt", "c:", "%", "_", "*", "?x=1#y", "a,b=c", "!a",
		"'; --", `"`, "<a>&", "line\nbreak", "a\x00", "\x1b[31m", "\xff", "\u00e9", "e\u0301", "日本語",
		long[:63], long[:64], long[:250], long + "a", long + "b",
	}
}

func checkKeys(ctx context.Context, s *subject) error {
	keys := []storage.Key{}
	for _, text := range oddTexts() {
		keys = append(keys, s.key(text))
		// With the name "b", some of these join to the same text as a key above, such as "a.b" and "a/b".
		keys = append(keys, storage.Key{Namespace: s.namespace, Bucket: s.bucket + "." + text, Name: "b"})
	}
	keys = append(keys,
		storage.Key{Namespace: s.namespace, Bucket: s.bucket + "/a", Name: "b"},
		storage.Key{Namespace: s.namespace, Bucket: strings.ToUpper(s.bucket), Name: "a"})

	buckets := map[string][]storage.Entry{}
	for i, key := range keys {
		e, err := s.write(ctx, key, strconv.Itoa(i), "")
		if err != nil {
			return err
		}
		buckets[key.Bucket] = append(buckets[key.Bucket], e)
	}
	var groups [][]storage.Entry
	for _, entries := range buckets {
		groups = append(groups, entries)
	}
	return each(groups, func(entries []storage.Entry) error {
		err := s.lists(ctx, s.namespace, entries[0].Key.Bucket, entries...)
		for _, e := range entries {
			err = first(err, s.holds(ctx, e), errors.Wrapf(s.driver.Delete(ctx, e.Key, ""), "Delete %.100s", e.Key))
		}
		return err
	})
}

func checkInvalidKeys(ctx context.Context, s *subject) error {
	refused := func(what string, err error) error {
		if err == nil || errors.Is(err, storage.ErrNotFound) || errors.Is(err, storage.ErrConflict) || errors.Is(err, storage.ErrUnavailable) {
			return errors.Errorf("%s must fail with an error of its own, such as that of Validate", what)
		}
		return nil
	}
	for _, key := range []storage.Key{
		{Bucket: s.bucket, Name: "a"},
		{Namespace: s.namespace, Name: s.bucket},
		{Namespace: s.namespace, Bucket: s.bucket},
		{Namespace: "not/a namespace", Bucket: s.bucket, Name: "a"},
	} {
		_, errGet := s.driver.Get(ctx, key)
		_, errPut := s.driver.Put(ctx, storage.Entry{Key: key})
		errDelete := s.driver.Delete(ctx, key, "")
		if err := first(refused("Get", errGet), refused("Put", errPut), refused("Delete", errDelete)); err != nil {
			return errors.Wrapf(err, "with the key %s", key)
		}
	}
	_, err := s.driver.List(ctx, storage.Query{Namespace: s.namespace})
	return refused("List without a bucket", err)
}

func checkList(ctx context.Context, s *subject) error {
	if err := first(s.lists(ctx, s.namespace, s.bucket), s.lists(ctx, "", s.bucket)); err != nil {
		return err
	}
	a, errA := s.write(ctx, s.key("a"), "a", "")
	b, errB := s.write(ctx, s.key("b"), "b", "")
	elsewhere, errElsewhere := s.write(ctx, storage.Key{Namespace: s.otherNamespace, Bucket: s.bucket, Name: "a"}, "elsewhere", "")
	longer, errLonger := s.write(ctx, storage.Key{Namespace: s.namespace, Bucket: s.bucket + "x", Name: "a"}, "longer", "")
	return first(errA, errB, errElsewhere, errLonger,
		s.lists(ctx, s.namespace, s.bucket, a, b),
		s.lists(ctx, s.otherNamespace, s.bucket, elsewhere),
		s.lists(ctx, "", s.bucket, a, b, elsewhere),
		s.lists(ctx, "", longer.Key.Bucket, longer),
		s.lists(ctx, s.otherNamespace, longer.Key.Bucket),
	)
}

func checkPaging(ctx context.Context, s *subject) error {
	entries, indexes := make([]storage.Entry, s.listSize), make([]int, s.listSize)
	for i := range indexes {
		indexes[i] = i
	}
	if err := each(indexes, func(i int) (err error) {
		entries[i], err = s.write(ctx, s.key("entry-"+strconv.Itoa(i)), strconv.Itoa(i), "")
		return err
	}); err != nil {
		return err
	}
	return first(s.lists(ctx, s.namespace, s.bucket, entries...), s.lists(ctx, "", s.bucket, entries...))
}
