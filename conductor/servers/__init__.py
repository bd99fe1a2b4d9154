"""Operations on servers."""
