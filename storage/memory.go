package storage

import (
	"bytes"
	"context"
	"strconv"
	"sync"
)

// Memory returns an empty driver whose entries last as long as the value does. It suits tests.
func Memory() Driver {
	return &memory{buckets: map[string]map[Key]Entry{}}
}

type memory struct {
	mu      sync.RWMutex
	buckets map[string]map[Key]Entry
	writes  uint64
}

func (m *memory) Get(ctx context.Context, key Key) (Entry, error) {
	if err := begin(ctx, key); err != nil {
		return Entry{}, err
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	e, ok := m.buckets[key.Bucket][key]
	if !ok {
		return Entry{}, notFound(key)
	}
	e.Data = bytes.Clone(e.Data)
	return e, nil
}

func (m *memory) Put(ctx context.Context, e Entry) (string, error) {
	if err := begin(ctx, e.Key); err != nil {
		return "", err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	bucket := m.buckets[e.Key.Bucket]
	if bucket[e.Key].Version != e.Version {
		return "", conflict(e.Key)
	}
	if bucket == nil {
		bucket = map[Key]Entry{}
		m.buckets[e.Key.Bucket] = bucket
	}
	m.writes++
	e.Data, e.Version = bytes.Clone(e.Data), strconv.FormatUint(m.writes, 10)
	bucket[e.Key] = e
	return e.Version, nil
}

func (m *memory) Delete(ctx context.Context, key Key, version string) error {
	if err := begin(ctx, key); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	bucket := m.buckets[key.Bucket]
	e, ok := bucket[key]
	if !ok {
		return notFound(key)
	}
	if version != "" && version != e.Version {
		return conflict(key)
	}
	delete(bucket, key)
	if len(bucket) == 0 {
		delete(m.buckets, key.Bucket)
	}
	return nil
}

func (m *memory) List(ctx context.Context, q Query) ([]Entry, error) {
	if err := begin(ctx, q); err != nil {
		return nil, err
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	var entries []Entry
	for key, e := range m.buckets[q.Bucket] {
		switch {
		case q.Namespace != "" && q.Namespace != key.Namespace:
		case q.KeysOnly:
			entries = append(entries, Entry{Key: key})
		default:
			e.Data = bytes.Clone(e.Data)
			entries = append(entries, e)
		}
	}
	return entries, nil
}
