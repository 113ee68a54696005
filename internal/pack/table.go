package pack

import (
	"bufio"
	"encoding/binary"
	"io"
	"os"

	"github.com/pkg/errors"
)

const (
	// inMemory is how many pieces a table holds before it moves to a file, so that the heap does not grow with the volumes.
	inMemory = 1 << 16
	slotSize = int64(len(key{})) + 3*4
	// probe is how many slots are read at once.
	probe = 16
)

// table maps pieces to their places. It holds only checksums and positions, so its file need not be encrypted.
type table struct {
	small map[key]place
	// file is a hash table with linear probing, at most half full. A slot whose length is zero is free.
	file        *os.File
	slots, used int64
	buf         [probe * slotSize]byte
}

func (t *table) get(k key) (place, bool, error) {
	if p, has := t.small[k]; has || t.file == nil {
		return p, has, nil
	}
	_, p, err := t.find(k)
	return p, p.length > 0, err
}

func (t *table) set(k key, p place) error {
	if t.small == nil {
		t.small = map[key]place{}
	}
	if t.small[k] = p; len(t.small) < inMemory {
		return nil
	}
	return errors.Wrap(t.spill(), "keeping the index of pieces in a temporary file")
}

func (t *table) spill() error {
	if need := 2 * (t.used + int64(len(t.small))); need > t.slots {
		if err := t.grow(2 * need); err != nil {
			return err
		}
	}
	for k, p := range t.small {
		if err := t.put(k, p); err != nil {
			return err
		}
	}
	clear(t.small)
	return nil
}

func decodeSlot(b []byte) (key, place) {
	at := b[len(key{}):]
	return key(b), place{binary.BigEndian.Uint32(at), binary.BigEndian.Uint32(at[4:]), binary.BigEndian.Uint32(at[8:])}
}

// find returns the slot that has the key, or else the free one where it would go.
func (t *table) find(k key) (slot int64, _ place, _ error) {
	for slot = int64(binary.BigEndian.Uint64(k[:]) % uint64(t.slots)); ; slot %= t.slots {
		b := t.buf[:min(probe, t.slots-slot)*slotSize]
		if _, err := t.file.ReadAt(b, slot*slotSize); err != nil {
			return 0, place{}, err
		}
		for ; len(b) > 0; b, slot = b[slotSize:], slot+1 {
			if found, p := decodeSlot(b); p.length == 0 || found == k {
				return slot, p, nil
			}
		}
	}
}

func (t *table) put(k key, p place) error {
	slot, old, err := t.find(k)
	if err != nil {
		return err
	}
	if old.length == 0 {
		t.used++
	}
	b := append(t.buf[:0], k[:]...)
	for _, n := range []uint32{p.pack, p.offset, p.length} {
		b = binary.BigEndian.AppendUint32(b, n)
	}
	_, err = t.file.WriteAt(b, slot*slotSize)
	return err
}

func (t *table) grow(slots int64) error {
	file, err := os.CreateTemp("", "davit-index-*")
	if err != nil {
		return err
	}
	_ = os.Remove(file.Name()) // where the system allows it, so that a kill leaves nothing
	old := table{file: t.file, slots: t.slots}
	defer old.close()
	t.file, t.slots, t.used = file, slots, 0
	if err := file.Truncate(slots * slotSize); err != nil {
		return err
	}
	in, b := bufio.NewReader(io.NewSectionReader(old.file, 0, old.slots*slotSize)), make([]byte, slotSize)
	for range old.slots {
		if _, err := io.ReadFull(in, b); err != nil {
			return err
		}
		if k, p := decodeSlot(b); p.length > 0 {
			if err := t.put(k, p); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *table) close() {
	if t.file != nil {
		_ = t.file.Close()
		_ = os.Remove(t.file.Name())
	}
}
