package snapshot

import (
	"fmt"
	"os"
	"sync"
)

// spoolMemory is how much of a spool is kept in memory. A small queue needs no file.
const spoolMemory = 4 << 20

// spool is bytes that are only ever added to. What does not fit in memory goes to
// a temporary file that only this user may open.
type spool struct {
	mu     sync.RWMutex
	file   *os.File
	inFile int64
	tail   []byte // what follows the file
}

// add appends parts, and returns the new size.
func (s *spool) add(parts ...[]byte) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.tail) >= spoolMemory {
		if err := s.flush(); err != nil {
			return 0, fmt.Errorf("there is no room to keep the letters; set TMPDIR to a folder that has some: %w", err)
		}
	}
	for _, part := range parts {
		s.tail = append(s.tail, part...)
	}
	return s.inFile + int64(len(s.tail)), nil
}

func (s *spool) flush() (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "warren-letters-"); err != nil {
			return err
		}
		// With no name the file goes with the process, however that ends. Windows
		// refuses this while the file is open, so close tries again.
		_ = os.Remove(s.file.Name())
	}
	if _, err := s.file.WriteAt(s.tail, s.inFile); err != nil {
		return err
	}
	s.inFile += int64(len(s.tail))
	if s.tail = s.tail[:0]; cap(s.tail) > 2*spoolMemory { // a huge letter stretched it
		s.tail = nil
	}
	return nil
}

// read fills p from offset on, with bytes that have been added.
func (s *spool) read(p []byte, offset int64) error {
	s.mu.RLock()
	file, fromFile := s.file, min(max(s.inFile-offset, 0), int64(len(p)))
	copy(p[fromFile:], s.tail[max(offset-s.inFile, 0):])
	s.mu.RUnlock()
	if fromFile == 0 {
		return nil
	}
	_, err := file.ReadAt(p[:fromFile], offset)
	return err
}

func (s *spool) close() {
	if s.file != nil {
		_, _ = s.file.Close(), os.Remove(s.file.Name()) // nothing in it is needed any more
	}
}
