"""Frames on the screen. Gymnasium's own windows ignore their close button, and open unseen with no display."""

import contextlib
from collections.abc import Iterator

from PIL import Image

from surefoot.errors import ConfigError

_UNSEEN_DRIVERS = ("dummy", "offscreen", "evdev")


def show_frames(frames: Iterator[Image.Image], fps: float) -> None:
    """Show frames of equal size at their pace, until they end or the user closes the window or presses Esc."""
    import pygame

    with contextlib.suppress(pygame.error):
        pygame.display.init()
    try:
        if not pygame.display.get_init() or pygame.display.get_driver() in _UNSEEN_DRIVERS:
            raise ConfigError("There is no display to open a window on. Write a file instead, as in --video agent.gif")
        clock, screen = pygame.time.Clock(), None
        for frame in frames:
            if screen is None:
                screen = pygame.display.set_mode(frame.size, pygame.RESIZABLE)
                pygame.display.set_caption("Surefoot")
            for event in pygame.event.get():
                if event.type == pygame.QUIT or (event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE):
                    return
            image = pygame.image.frombytes(frame.tobytes(), frame.size, "RGB")
            place = image.get_rect().fit(screen.get_rect())
            screen.fill("black")
            screen.blit(pygame.transform.scale(image, place.size), place)
            pygame.display.flip()
            clock.tick(fps)
    finally:
        pygame.display.quit()
