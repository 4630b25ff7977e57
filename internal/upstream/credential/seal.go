package credential

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
)

const (
	// noteVersion is a note's first byte. The rest is a state as JSON under AES-GCM.
	noteVersion = 1
	keySize     = 32
	nameSize    = 16
)

// A seal names and encrypts the note of one grant. Both name and key derive
// from the grant's identity, so reading the store is not enough to use a token.
type seal struct {
	name string
	aead cipher.AEAD
}

func newSeal(identity string) (seal, error) {
	derived, err := hkdf.Key(sha256.New, []byte(identity), nil, "sluice oauth2 note", keySize+nameSize)
	if err != nil {
		return seal{}, err
	}
	block, err := aes.NewCipher(derived[:keySize])
	if err != nil {
		return seal{}, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return seal{name: "oauth2/" + hex.EncodeToString(derived[keySize:]), aead: aead}, err
}

// close never returns the same bytes twice, so a worker that finds its own
// bytes in the store knows that its write was the one that counted.
func (s seal) close(st state) ([]byte, error) {
	plain, err := json.Marshal(st)
	if err != nil {
		return nil, err
	}
	return s.aead.Seal([]byte{noteVersion}, nil, plain, []byte(s.name)), nil
}

func (s seal) open(note []byte) (state, error) {
	var st state
	if len(note) == 0 {
		return st, nil
	}
	if note[0] != noteVersion {
		return st, fmt.Errorf("it has format %d, and this version of Sluice reads %d", note[0], noteVersion)
	}
	plain, err := s.aead.Open(nil, nil, note[1:], []byte(s.name))
	if err != nil || json.Unmarshal(plain, &st) != nil {
		return state{}, errors.New("it is damaged")
	}
	return st, nil
}
