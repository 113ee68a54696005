package main

import (
	"archive/tar"
	"bufio"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"time"
)

const (
	largeFile = 64 << 20
	// block is the unit in which a large file changes.
	block = 64 << 10
)

// dataset is a quarter small files and three quarters large ones, all of bytes that compress to about half.
type dataset struct {
	size  int64
	small int
}

// write gives the files as a tar. Version 2 has only those that change: every hundredth small file, and every hundredth
// block of each large one.
func (d dataset) write(w io.Writer, version uint64) error {
	buffered := bufio.NewWriterSize(w, 1<<20)
	out, buf := tar.NewWriter(buffered), make([]byte, block)
	file := func(name string, id uint64, size int64, changes func(block int64) bool) error {
		err := out.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o644, ModTime: time.Unix(1e9+int64(version), 0)})
		for at := int64(0); at < size && err == nil; at += block {
			seed := uint64(at)
			if changes(at / block) {
				seed += version
			}
			part, random := buf[:min(block, size-at)], rand.NewPCG(id, seed)
			for i := 0; i < len(part); i += 8 {
				binary.LittleEndian.PutUint64(buf[i:], random.Uint64()&0x0f0f0f0f0f0f0f0f|0x4040404040404040)
			}
			_, err = out.Write(part)
		}
		return err
	}
	left, average := d.size, d.size/4/int64(d.small)
	for i := range d.small {
		size := 1 + rand.New(rand.NewPCG(0, uint64(i))).Int64N(2*average)
		if left -= size; version == 1 || i%100 == 0 {
			if err := file(fmt.Sprintf("small/%d/%d", i/250, i), uint64(i), size, func(int64) bool { return true }); err != nil {
				return err
			}
		}
	}
	for i := d.small; left > 0; i, left = i+1, left-largeFile {
		if err := file(fmt.Sprint("large/", i), uint64(i), min(left, largeFile), func(n int64) bool { return n%100 == 50 }); err != nil {
			return err
		}
	}
	return cmp.Or(out.Close(), buffered.Flush())
}
