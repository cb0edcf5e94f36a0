package spring

import (
	"bytes"
	"cmp"
	"crypto/sha1"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/warren/warren/internal/configfile"
)

// store holds the keys that describe a PKCS12 or JKS file.
type store struct {
	location, kind, password key

	// plainIsFile says that a location with no prefix starts at the working
	// directory, as it does in a bundle, and not at the class path.
	plainIsFile bool
}

// readIdentity adds the store's private key to c. The alias picks one of several.
func (s store) readIdentity(alias, keyPassword string, c *tls.Config) {
	s.open(func(data []byte, password string) error {
		identity, err := clientCertificate(data, password, alias, cmp.Or(keyPassword, password))
		c.Certificates = []tls.Certificate{identity}
		return err
	})
}

// readRoots has c trust the store's certificates, and no others.
func (s store) readRoots(c *tls.Config) {
	s.open(func(data []byte, password string) error {
		roots, err := trustedCertificates(data, password)
		c.RootCAs = x509.NewCertPool()
		for _, root := range roots {
			c.RootCAs.AddCert(root)
		}
		return err
	})
}

// open passes on the store's bytes, if it is set.
func (s store) open(use func(data []byte, password string) error) {
	location, password, format := strings.TrimSpace(s.location.text()), s.password.text(), s.kind.word()
	if location == "" {
		return
	} else if format != "" && format != "jks" && format != "pkcs12" {
		s.kind.fail("only PKCS12 and JKS stores are read")
		return
	}
	data, err := readResource(location, s.location.env.dir, s.plainIsFile)
	if s.location.check(err); err != nil {
		return
	}
	if err := use(data, password); err != nil {
		s.location.fail("cannot be opened; check %s: %v", s.password.name(), err)
	}
}

// readResource reads what Spring calls a resource. The directory of the
// configuration stands for the class path. The error does not quote location.
func readResource(location, classPath string, plainIsFile bool) ([]byte, error) {
	if encoded, found := strings.CutPrefix(location, "base64:"); found {
		return base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	}
	path, isFile := strings.CutPrefix(location, "file:")
	if _, err := os.Stat(path); plainIsFile && err == nil {
		isFile = true
	}
	where := ""
	if !isFile && !filepath.IsAbs(path) {
		path, where = filepath.Join(classPath, strings.TrimPrefix(location, "classpath:")), " from "+classPath
	}
	data, err := configfile.Read(path)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("cannot be read%s: %w", where, failed.Err)
	}
	return data, err
}

// openJKS returns nil for a store of another kind. Java too opens PKCS12 and
// JKS alike, whichever type is stated.
func openJKS(data []byte, password string) (*keystore.KeyStore, error) {
	if !bytes.HasPrefix(data, []byte{0xfe, 0xed, 0xfe, 0xed}) {
		return nil, nil
	}
	if end := len(data) - sha1.Size; password == "" && end > 0 {
		// Given no password, Java skips the check of the digest that ends the file.
		// The library cannot skip it, so it gets the digest of the empty password.
		digest := sha1.Sum(slices.Concat([]byte("Mighty Aphrodite"), data[:end]))
		data = slices.Concat(data[:end], digest[:])
	}
	store := keystore.New(keystore.WithOrderedAliases())
	return &store, store.Load(bytes.NewReader(data), []byte(password))
}

func clientCertificate(data []byte, password, wantedAlias, keyPassword string) (identity tls.Certificate, err error) {
	store, err := openJKS(data, password)
	if err != nil {
		return identity, err
	} else if store == nil {
		private, leaf, issuers, err := pkcs12.DecodeChain(data, password) // which refuses a store with several keys
		if err != nil {
			return identity, err
		}
		identity = tls.Certificate{PrivateKey: private, Certificate: [][]byte{leaf.Raw}}
		for _, issuer := range issuers {
			identity.Certificate = append(identity.Certificate, issuer.Raw)
		}
		return identity, nil
	}
	for _, alias := range store.Aliases() {
		if store.IsPrivateKeyEntry(alias) && (wantedAlias == "" || strings.EqualFold(alias, wantedAlias)) {
			entry, err := store.GetPrivateKeyEntry(alias, []byte(keyPassword))
			for _, certificate := range entry.CertificateChain {
				identity.Certificate = append(identity.Certificate, certificate.Content)
			}
			private, parseErr := x509.ParsePKCS8PrivateKey(entry.PrivateKey)
			identity.PrivateKey = private
			return identity, cmp.Or(err, parseErr)
		}
	}
	return identity, errors.New("it holds no private key, or none with that alias")
}

func trustedCertificates(data []byte, password string) ([]*x509.Certificate, error) {
	store, err := openJKS(data, password)
	if err != nil {
		return nil, err
	} else if store == nil {
		if _, leaf, others, err := pkcs12.DecodeChain(data, password); err == nil { // one file serves as both stores
			return append(others, leaf), nil
		}
		return pkcs12.DecodeTrustStore(data, password)
	}
	var der []byte
	for _, alias := range store.Aliases() {
		if entry, err := store.GetTrustedCertificateEntry(alias); err == nil { // or else it is a key
			der = append(der, entry.Certificate.Content...)
		}
	}
	if len(der) == 0 {
		return nil, errors.New("it holds no trusted certificate")
	}
	return x509.ParseCertificates(der)
}
