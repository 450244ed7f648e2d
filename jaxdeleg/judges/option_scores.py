"""What an option is worth, once it is chosen."""

from typing import Any

from jaxdeleg.numerics.array_api import namespace


def option_score(total: Any, backers: Any, option: Any, label: Any, num_classes: int) -> Any:
    """Returns the mean score of the answers that back an option. All arrays broadcast.

    A class that no answer backs is compared with the label, and anything else scores 0.

    Args:
        total: The sum of the backing answers' scores, as a JAX or a NumPy array.
        backers: How many answers back the option.
        option: Its code.
        label: The code of the item's label.
        num_classes: Codes from 0 up to this are classes.
    """
    xp = namespace(total)
    is_label = (option == label) & (option >= 0) & (option < num_classes)
    return xp.where(backers > 0, total / xp.maximum(backers, 1), is_label)
